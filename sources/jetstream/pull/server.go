// Package pull serves pull clients from the sources of a JetStream broker.
//
// A replica keeps the deadlines of the messages that it has handed out. An ack
// ID names that replica, and any other one passes the ack on to it.
package pull

import (
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/sources/jetstream"
)

// lookupPatience bounds the wait for the newest settings. A client is better served by older ones than not at all.
const lookupPatience = time.Second

// maxAckPatience is short, since the drain has had its time already.
const maxAckPatience = 2 * time.Second

// A Server is one replica's side of all pull subscriptions. It is safe for concurrent use.
type Server struct {
	broker  *jetstream.Broker
	log     *slog.Logger
	replica replicaID
	serial  atomic.Uint64 // of the last lease
	tasks   sync.WaitGroup

	mu     sync.Mutex
	desks  map[string]*desk // each subscription's latest
	closed bool
}

// NewServer starts to take the acks that other replicas pass on.
func NewServer(b *jetstream.Broker, log *slog.Logger) (*Server, error) {
	s := &Server{broker: b, log: log, desks: map[string]*desk{}}
	_, _ = rand.Read(s.replica[:]) // it never fails
	return s, b.Listen(s.replica.String(), s.settleRelayed)
}

// Close hands back every message, so that other replicas can deliver it. First it
// waits a while for those that clients hold, whose acks other replicas can still pass on.
func (s *Server) Close(patience time.Duration) {
	s.mu.Lock()
	s.closed = true
	desks := maps.Clone(s.desks)
	s.mu.Unlock()
	giveUp := time.Now().Add(min(patience, maxAckPatience))
	for name, d := range desks {
		for s.Stats(name).Leased > 0 && time.Now().Before(giveUp) {
			time.Sleep(tickInterval)
		}
		d.mu.Lock()
		d.end(broker.ErrClosed)
		d.mu.Unlock()
	}
	s.tasks.Wait()
}

func (s *Server) desk(subscription string) *desk {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.desks[subscription]
}

// Stats returns what this replica's clients of a subscription have done.
func (s *Server) Stats(subscription string) broker.Stats {
	d := s.desk(subscription)
	if d == nil {
		return broker.Stats{}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	stats := d.stats
	stats.Leased = d.held.Messages - d.unsent.Messages
	return stats
}

// A Queue is one subscription, by name. Its errors are gRPC statuses.
type Queue struct {
	server *Server
	found  *jetstream.Subscription
}

// Queue finds a subscription.
func (s *Server) Queue(subscription string) (Queue, error) {
	found, err := s.broker.Subscription(subscription)
	return Queue{s, found}, err
}

func (q Queue) name() string { return q.found.Settings().GetName() }

// Settings returns the newest that this replica knows, which must not be modified.
func (q Queue) Settings() *pubsubpb.Subscription {
	if now := q.server.broker.Known(q.name()); now != nil {
		return now.Settings()
	}
	return q.found.Settings()
}

// OpenStream starts to serve a client that may hold up to limit, on first leases of the given length.
func (q Queue) OpenStream(limit broker.Room, deadline time.Duration) (*Stream, error) {
	s := q.server
	ctx, cancel := context.WithTimeout(context.Background(), lookupPatience)
	defer cancel()
	_ = s.broker.Refresh(ctx) // the source reports an outage

	s.mu.Lock()
	defer s.mu.Unlock()
	sub := s.broker.Known(q.name())
	if s.closed {
		return nil, broker.ErrClosed
	} else if err := checkPullable(q.name(), sub); err != nil {
		return nil, err
	}
	var earlier broker.Stats
	if d := s.desks[q.name()]; d != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.follow(sub); d.ended == nil {
			return d.join(limit, deadline), nil
		}
		earlier = d.stats
	}
	maps.DeleteFunc(s.desks, func(name string, _ *desk) bool { return s.broker.Known(name) == nil }) // each ends by itself
	d := newDesk(s, sub, earlier)
	stream := d.join(limit, deadline)
	s.desks[q.name()] = d
	s.tasks.Go(d.run)
	return stream, nil
}
