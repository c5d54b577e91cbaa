package embedded

import (
	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

// Intents is a [proxy.IntentKeeper] for a subscription's messages.
type Intents struct {
	Subscription *broker.Subscription
	// Destination is stored with each intent, for whoever settles it.
	Destination []byte
	// Redrive says that the leases are not a [Source]'s, but have a browser's position as their Index.
	Redrive bool
}

// Intend implements [proxy.IntentKeeper].
func (k Intents) Intend(name []byte, leases []proxy.Lease, divisible bool) (proxy.Intent, error) {
	intent, err := k.Subscription.Intend(broker.Plan{Destination: k.Destination, Name: name, Divisible: divisible, Redrive: k.Redrive}, ticketsOf(leases))
	if err != nil {
		return nil, plain(err)
	}
	return intent, nil
}

// ForwardOnce implements [proxy.IntentKeeper].
func (k Intents) ForwardOnce(topic string, letters []message.Message, leases []proxy.Lease) error {
	return forwardError(k.Subscription.ForwardOnce(topic, letters, ticketsOf(leases)))
}
