package embedded_test

import (
	"testing"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sources/embedded"
	"github.com/sidepost/sidepost/sources/sourcetest"
)

func TestContract(t *testing.T) {
	for name, perKey := range map[string]int{"one of a key": 1, "batches of a key": 100} {
		connect := func(b *broker.Broker, s *broker.Subscription) proxy.Source { return embedded.New(b, s, perKey) }
		open := func(t *testing.T, ordered bool) sourcetest.Fixture { return sourcetest.OnBroker(t, ordered, connect) }
		t.Run(name, sourcetest.Suite{Open: open, FakeTime: true}.Run)
	}
}
