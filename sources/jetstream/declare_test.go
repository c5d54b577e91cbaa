package jetstream

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/sidepost/sidepost/internal/standin/natstest"
)

func TestReplicasThatStartTogetherAgree(t *testing.T) {
	c := natstest.Start(t, 3)
	sub := ordersSub("ship", true, time.Hour)
	var starting sync.WaitGroup
	for range 3 {
		starting.Go(func() {
			if _, err := declareOrders(t, c, 0, sub); err != nil {
				t.Error(err)
			}
		})
	}
	starting.Wait()
	b := mustDeclareOrders(t, c, 0, sub)
	// On a cluster, a replica that lost may leave a consumer to the sweep.
	must(b.sweep(t.Context(), must(b.sweep(t.Context(), nil))(t)))(t)
	stream := ordersStream(t, b)
	consumers, config := must(consumerNames(t.Context(), stream))(t), stream.CachedInfo().Config
	if len(consumers) != partitions || config.Replicas != 3 || config.MaxAge != time.Hour {
		t.Errorf("%d consumers on %+v", len(consumers), config)
	}
}

func TestRedeclaringKeepsWhatOthersNeed(t *testing.T) {
	c := natstest.Start(t, 1)
	mustDeclareOrders(t, c, 0, ordersSub("audit", false, 48*time.Hour))
	b := mustDeclareOrders(t, c, 0, ordersSub("ship", false, time.Hour))

	filtered, moved := ordersSub("ship", false, time.Hour), ordersSub("ship", false, time.Hour)
	filtered.Filter, moved.Stream = "attributes:a", "OTHER"
	for _, changed := range []Declared{ordersSub("ship", true, time.Hour), filtered, moved} {
		if _, err := declareOrders(t, c, 0, changed); err == nil || !strings.Contains(err.Error(), "cannot change") {
			t.Errorf("declaring %v: %v", changed, err)
		}
	}
	stream := ordersStream(t, b)
	if info := stream.CachedInfo(); info.State.Consumers != 2 || info.Config.MaxAge != 48*time.Hour {
		t.Errorf("%d consumers, and messages are kept for %v", info.State.Consumers, info.Config.MaxAge)
	}
}

func TestAccountThatRequiresSizes(t *testing.T) {
	c := natstest.Start(t, 1)
	mustDeclare := func() *Broker { return mustDeclareOrders(t, c, 0, ordersSub("ship", true, time.Hour)) }
	c.LimitAccount(server.JetStreamAccountLimits{MaxBytesRequired: true, MaxStore: 1 << 30, MaxMemory: -1, MaxStreams: -1, MaxConsumers: -1})
	mustDeclare()
	if size := ordersStream(t, mustDeclare()).CachedInfo().Config.MaxBytes; size != 1<<30/topicsPerAccount {
		t.Errorf("the stream may take %d bytes", size)
	}
}
