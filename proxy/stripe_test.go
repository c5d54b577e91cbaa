package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sidepost/sidepost/proxy"
)

// publishBulk sends 40 MB, which one upload carries in 20 s.
func (r *rig) publishBulk(keys int) {
	r.byteTime = 500 * time.Nanosecond
	names := series(strings.Repeat("x", 10_000), 4000)
	for i := 0; i < len(names) && keys > 0; i++ {
		names[i] = fmt.Sprint("key", i%keys, "/", names[i])
	}
	r.publish(names...)
}

func TestSlowUploadsRunSideBySideUntilTheBacklogIsGone(t *testing.T) {
	for _, keys := range []int{0, 100} {
		onEmbedded(t, func(r *rig) {
			r.publishBulk(keys)
			r.start(files, proxy.Options{})
			r.pass(10 * time.Second)
			equal(r, "messages in files after 10 s", len(r.tries), len(r.published))
			r.finishOnce(time.Hour)
			between(r, "files", len(r.batches), 4, 24)

			for minute := range 4 {
				r.publish(fmt.Sprint("quiet", minute))
				r.pass(time.Minute)
			}
			r.finishOnce(time.Hour)
			r.batches, r.byteTime = nil, 0
			r.publish(series(strings.Repeat("y", 10_000), 200)...)
			r.finishOnce(time.Hour)
			equal(r, "files once it is quiet again", len(r.batches), 1)
		})
	}
}

func TestStripesKeepOrderThroughFailures(t *testing.T) {
	onBoth(t, func(r *rig) {
		commits := 0
		r.onCommit = func(context.Context, []string) error {
			r.mu.Lock()
			defer r.mu.Unlock()
			if commits++; commits%7 == 0 {
				return errors.New("down")
			}
			return nil
		}
		r.publishBulk(30)
		r.start(proxy.Shape{Batch: proxy.Limits{Messages: 100}, Linger: time.Minute, Concurrency: 2, Streams: true}, proxy.Options{})
		r.finishOnce(time.Hour)
	})
}

func TestStripesStayWithinTheMemoryBudget(t *testing.T) {
	onEmbedded(t, func(r *rig) {
		shape := files
		shape.BufferBytes = 4 << 20
		r.publishBulk(0)
		r.start(shape, proxy.Options{Budget: proxy.NewBudget(16<<20, 1)})
		r.finishOnce(time.Hour)
		equal(r, "files", len(r.batches), 2)
	})
}
