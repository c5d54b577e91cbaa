package proxy_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

var deadLetters = proxy.Options{DeadLetterTopic: deadTopic, MaxAttempts: 5}

func outstanding(opts proxy.Options, messages int) proxy.Options {
	opts.Outstanding.Messages = messages
	return opts
}

func TestFileHoldsLeasesButNotPayloadsForMinutes(t *testing.T) {
	onBoth(t, func(r *rig) {
		var payloads []weak.Pointer[byte]
		r.onAdd = func(m *message.Message, _ int) error {
			payloads = append(payloads, weak.Make(&m.Data[0]))
			return nil
		}
		r.start(files, proxy.Options{})
		for part := range slices.Chunk(series("a message of some length ", 5000), 1000) {
			r.publish(part...)
			r.pass(50 * time.Second)
		}
		equal(r, "added", len(payloads), 5000)
		equal(r, "acked while the file is open", r.acked, 0)
		runtime.GC()
		runtime.GC() // a pool lets go at the second
		kept := slices.DeleteFunc(payloads, func(p weak.Pointer[byte]) bool { return p.Value() == nil })
		equal(r, "payloads in memory", len(kept), 0)
		r.finishOnce(time.Minute)
		equal(r, "files", r.sizes(), "[5000]")
	})
}

func TestSteadyTrafficDoesNotKeepExtendingAWholeFile(t *testing.T) {
	onUpstream(t, func(r *rig) {
		r.start(files, proxy.Options{})
		for part := range slices.Chunk(series("m", 2900), 10) {
			r.publish(part...)
			r.pass(time.Second)
		}
		r.finishOnce(time.Minute)
		between(r, "extensions", int(r.Status().Extensions), 2500, 4*2900)
	})
}

func TestFailedFileComesBackInOrder(t *testing.T) {
	onBoth(t, func(r *rig) {
		failures := 0
		r.onCommit = func(context.Context, []string) error {
			if failures++; failures <= 2 {
				return errors.New("upload failed")
			}
			return nil
		}
		r.publish(slices.Concat(series("a/", 500), series("m", 500), series("b/", 500))...)
		r.start(files, proxy.Options{DeadLetterTopic: deadTopic, MaxAttempts: 1})
		r.finishOnce(11 * time.Minute)
		equal(r, "dead letters", len(r.forwarded), 0)
	})
}

func TestFileClosesEarlyAtTheFlowLimit(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.publish(series("m", 2500)...)
		r.start(files, outstanding(proxy.Options{}, 1000))
		r.pass(time.Second)
		equal(r, "files", r.sizes(), "[1000 1000]")
		r.finishOnce(6 * time.Minute)
	})
}

func TestFileClosesEarlyAtTheByteLimit(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.publish(series(strings.Repeat(".", 10_000), 25)...)
		r.start(files, proxy.Options{Outstanding: proxy.Limits{Bytes: 100_000}})
		r.pass(time.Second)
		equal(r, "files", r.sizes(), "[10 10]")
	})
}

func TestFileReachesItsLimit(t *testing.T) {
	for name, messages := range map[string][]string{
		"with one busy key":    series("k/", 3000),
		"despite bad messages": slices.Insert(series("m", 3000), 990, "bad"),
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				shape := files
				shape.Batch.Messages = 1000
				r.onAdd = refuseOnAdd
				r.publish(messages...)
				r.start(shape, proxy.Options{DeadLetterTopic: deadTopic, MaxAttempts: 1})
				r.finishOnce(time.Second)
				equal(r, "files", r.sizes(), "[1000 1000 1000]")
			})
		})
	}
}

func TestOrderedFileClosesWhenTheBrokerWithholdsKeys(t *testing.T) {
	onUpstream(t, func(r *rig) {
		r.upstream.withholds = true
		r.publish(series("k/", 10)...)
		r.start(files, proxy.Options{})
		r.finishOnce(2 * time.Second)
		equal(r, "files", r.sizes(), "[10]")
	})
}

func TestRefusedPayloadsDoNotPileUpBeforeAFile(t *testing.T) {
	onUpstream(t, func(r *rig) {
		r.onAdd = refuseOnAdd
		r.start(files, proxy.Options{})
		for part := range slices.Chunk(series("bad"+strings.Repeat(".", 1<<20), 48), 2) {
			r.publish(part...)
			r.pass(time.Millisecond * 6)
			between(r, "MiB held", r.Status().Outstanding.Bytes>>20, 0, 38)
		}
	})
}

func TestBadMessageFailsAlone(t *testing.T) {
	for name, script := range map[string]func(*rig) proxy.Shape{
		"named":    func(r *rig) proxy.Shape { r.onCommit = refuseNamed; return appends },
		"unnamed":  func(r *rig) proxy.Shape { r.onCommit = refuseUnnamed; return appends },
		"on add":   func(r *rig) proxy.Shape { r.onAdd = refuseOnAdd; return appends },
		"streamed": func(r *rig) proxy.Shape { r.onAdd = refuseOnAdd; return files },
		"pushed":   func(r *rig) proxy.Shape { r.onCommit = refuseUnnamed; return push },
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				r.publish(slices.Concat(series("m", 5), []string{"k/0", "bad", "k/bad", "k/1"}, series("n", 30))...)
				r.start(script(r), deadLetters)
				r.finishOnce(11 * time.Minute)
				equal(r, "dead letters", r.forwarded["bad"]+r.forwarded["k/bad"], 2)
				equal(r, "failed attempts", r.Status().Outcomes[proxy.ClassInvalid], 10)
				for _, f := range r.Status().Failures {
					equal(r, "reason", f.Reason, "no good")
				}
				between(r, "the last good message's wait", r.tries["n29"][0], 0, 100*time.Millisecond)
			})
		})
	}
}

func TestRefusalThatNamesNoMessageOfTheBatchIsBisected(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.onCommit = func(_ context.Context, names []string) error {
			time.Sleep(time.Millisecond)
			if slices.Contains(names, "bad") {
				return &proxy.Refused{Reason: "no good", Guilty: map[int]string{99: "no such row"}}
			}
			return nil
		}
		r.publish("a", "bad", "b")
		r.start(appends, deadLetters)
		r.finishOnce(5 * time.Second)
	})
}

func TestFullBatchPassesTheRestOn(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.onAdd = func(_ *message.Message, added int) error {
			if added == 3 {
				return proxy.ErrFull
			}
			return nil
		}
		r.publish(series("k/", 10)...)
		r.start(appends, proxy.Options{})
		r.finishOnce(time.Second)
		equal(r, "batches", r.sizes(), "[3 3 3 1]")
		equal(r, "failures", len(r.Status().Failures), 0)
	})
}

func TestKeysRunInParallel(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.onCommit = takes(time.Second)
		for _, number := range series("/", 5) {
			r.publish("a"+number, "b"+number, "c"+number, "d"+number)
		}
		shape := push
		shape.MinConcurrency = 8
		r.start(shape, proxy.Options{})
		r.finishOnce(5500 * time.Millisecond)
		equal(r, "requests at once", r.most, 4)
	})
}

func TestSmallFilesOfLargeMessagesKeepFewInMemory(t *testing.T) {
	onEmbedded(t, func(r *rig) {
		r.onOpen = func() error {
			time.Sleep(time.Millisecond) // the receiver has time to fill any room
			return nil
		}
		r.onAdd = func(_ *message.Message, added int) error {
			if added > 0 {
				return proxy.ErrFull
			}
			return nil
		}
		r.onCommit = takes(10 * time.Millisecond)
		r.publish(series(strings.Repeat("m", 128<<10), 200)...)
		r.start(files, proxy.Options{})
		r.finishOnce(10 * time.Minute)
		between(r, "MiB leased", r.peak/8, 1, 8)
	})
}

func TestARefusalFromAStreamedCommitIsAnOutage(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.onCommit = func(context.Context, []string) error {
			if time.Since(r.began) < time.Minute {
				return &proxy.Refused{Reason: "no good"}
			}
			return nil
		}
		r.publish("m")
		r.start(proxy.Shape{Linger: time.Second, Concurrency: 1, Streams: true}, deadLetters)
		r.pass(30 * time.Second)
		equal(r, "state", r.Status().State, proxy.StateUnavailable)
		r.finishOnce(time.Minute)
		equal(r, "dead letters", len(r.forwarded), 0)
	})
}

func TestSpareConcurrencyServesOnlyAFarDestination(t *testing.T) {
	for latency, want := range map[time.Duration]int{5 * time.Millisecond: 2, 100 * time.Millisecond: 8} {
		onEmbedded(t, func(r *rig) {
			r.onCommit = takes(latency)
			r.publish(series("m", 500)...)
			r.start(proxy.Shape{Batch: proxy.Limits{Messages: 10}, Concurrency: 2, SpareConcurrency: 6}, proxy.Options{})
			r.finishOnce(time.Minute)
			equal(r, "batches at once", r.most, want)
		})
	}
}
