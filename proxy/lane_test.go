package proxy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

func byLastDigit(m *message.Message) proxy.Route {
	return proxy.Route{Time: int64(m.Data[len(m.Data)-1] - '0')}
}

func routed(shape proxy.Shape, routes int) proxy.Shape {
	shape.Route, shape.Routes = byLastDigit, routes
	return shape
}

// wantPureBatches expects between least and most batches, each of one route.
func (r *rig) wantPureBatches(least, most int) {
	r.Helper()
	between(r, "batches", len(r.batches), least, most)
	for _, names := range r.batches {
		if slices.ContainsFunc(names, func(name string) bool { return name[len(name)-1] != names[0][len(names[0])-1] }) {
			r.Errorf("a batch mixes routes: %.60q", names)
		}
	}
}

func TestMixedRoutesMakeOneFileEachWithinTheLinger(t *testing.T) {
	for _, routes := range []int{10, 3} {
		onBoth(t, func(r *rig) {
			r.start(routed(files, routes), proxy.Options{})
			r.publish(series("m", 2000)...)
			r.pass(files.Linger + time.Second)
			r.wantPureBatches(10, 10)
			equal(r, "acked", r.acked, 2000)
		})
	}
}

func TestDrainGivesEveryWaitingRouteItsFile(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.onCommit = takes(100 * time.Millisecond)
		r.start(routed(files, 2), proxy.Options{})
		r.publish(series("m", 2000)...)
		r.pass(time.Second)
		r.stop(8 * time.Second)
		r.wantPureBatches(10, 10)
		equal(r, "acked", r.acked, 2000)
	})
}

func TestMoreRoutesThanFilesGatherInBoundedMemory(t *testing.T) {
	onEmbedded(t, func(r *rig) {
		r.start(routed(files, 1), proxy.Options{Budget: proxy.NewBudget(4<<20, 1)})
		r.publish(series(strings.Repeat("x", 1000), 10_000)...)
		r.pass(time.Second)
		between(r, "acked before the linger is over", r.acked, 8000, 10_000)
		r.finishOnce(time.Hour)
		r.wantPureBatches(20, 100)
	})
}

func TestKeyThatChangesRouteDoesNotWaitForTheLinger(t *testing.T) {
	onEmbedded(t, func(r *rig) {
		r.start(routed(files, 10), proxy.Options{})
		for i := range 300 {
			r.publish(fmt.Sprintf("key%d/%d-%d", i%5, i, i/100))
		}
		r.pass(time.Second)
		equal(r, "acked", r.acked, 200)
		r.finishOnce(time.Hour)
		r.wantPureBatches(3, 15)
	})
}
