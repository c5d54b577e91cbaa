package jetstream

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
)

// relaySubject is where one replica listens for the others.
func relaySubject(replica string) string { return "sidepost_relay." + replica }

// Listen passes what other replicas send to this one to handle, until the broker closes.
func (b *Broker) Listen(replica string, handle func([]byte)) error {
	_, err := b.conn.Subscribe(relaySubject(replica), func(msg *nats.Msg) {
		handle(msg.Data)
		_ = msg.Respond(nil) // its sender times out
	})
	return err
}

// Send returns once a replica has handled a request, or at once if that replica is gone.
func (b *Broker) Send(replica string, request []byte) error {
	ctx, cancel := context.WithTimeout(b.open, callTimeout)
	defer cancel()
	_, err := b.conn.RequestWithContext(ctx, relaySubject(replica), request)
	if errors.Is(err, nats.ErrNoResponders) {
		return nil
	}
	return b.asStatus(err)
}
