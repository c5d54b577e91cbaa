package natstest_test

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sidepost/sidepost/internal/standin/natstest"
)

func TestAStreamOutlivesItsLeader(t *testing.T) {
	cluster := natstest.Start(t, 3)
	if _, err := cluster.Connect().CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders", Replicas: 3}); err != nil {
		t.Fatal(err)
	}
	first := cluster.StreamLeader("orders")
	cluster.ShutdownStreamLeader("orders")
	if next := cluster.StreamLeader("orders"); next == first {
		t.Errorf("%s still leads", next.Name())
	}
}
