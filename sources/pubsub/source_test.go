package pubsub

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

var errDropped = status.Error(codes.Unavailable, "routine")

func TestReceivesWholeMessages(t *testing.T) {
	for _, ordered := range []bool{false, true} {
		scenario(t, Options{MaxExtension: 20 * time.Second}, func(r rig) {
			published := time.Unix(1_800_000_000, 5e6).UTC()
			r.b.properties = &pubsubpb.StreamingPullResponse_SubscriptionProperties{MessageOrderingEnabled: ordered}
			r.b.backlog = []*pubsubpb.PubsubMessage{{
				MessageId: "7", Data: []byte("data"), Attributes: map[string]string{"a": "b"},
				OrderingKey: "k", PublishTime: timestamppb.New(published),
			}}
			r.Allow(proxy.Limits{Messages: 5, Bytes: 99})
			got := r.receive(1)[0]
			want := message.Message{ID: "7", Data: []byte("data"), Attributes: message.Attributes{{Key: "a", Value: "b"}}, OrderingKey: "k", PublishTime: published, Attempt: 3}
			if !reflect.DeepEqual(got.Message, want) || (got.Lease.Key == "k") != ordered || got.Lease.Limits != (proxy.Limits{Messages: 1, Bytes: 7}) {
				r.Errorf("got %+v", got)
			}
			r.settle(proxy.Ack, []proxy.Delivery{got})
			r.want("leases", 0, r.b.leaseCount)
			wantEqual(r.T, r.b.opened[0], &pubsubpb.StreamingPullRequest{
				Subscription: subscription, StreamAckDeadlineSeconds: 20, ClientId: r.clientID,
				MaxOutstandingMessages: 5, MaxOutstandingBytes: 99, ProtocolVersion: 1,
			})
		})
	}
}

func TestLimitHoldsAcrossReconnects(t *testing.T) {
	for _, limit := range []proxy.Limits{{Messages: 10, Bytes: 1 << 30}, {Messages: 4096, Bytes: 1000}} {
		scenario(t, Options{}, func(r rig) {
			r.b.add(0, 100, 100, "")
			r.Allow(limit)
			after := r.pump()
			held := after(time.Second)
			r.b.dropStreams(errDropped)
			if more := after(time.Minute); len(held) != 10 || len(more) != 0 {
				r.Fatalf("got %d, then %d more", len(held), len(more))
			}
			for _, settled := range [][]proxy.Delivery{held[:3], held[3:]} {
				r.settle(proxy.Ack, settled)
				if got := after(2 * time.Second); len(got) != len(settled) {
					r.Errorf("%d replaced the %d that were acked", len(got), len(settled))
				}
			}
			r.want("most leases", 10, func() int { return r.b.peak })
		})
	}
}

func TestHandBackAfterTheLastStreamIsLeftToOthers(t *testing.T) {
	scenario(t, Options{}, func(r rig) {
		r.b.add(0, 1, 10, "")
		after := r.pump()
		for range 200 { // the nack would race with the end of the stream
			r.allow(1)
			held := after(time.Second)
			r.Allow(proxy.Limits{})
			r.settle(proxy.Release, held)
			if back := after(2 * time.Second); len(held) != 1 || len(back) > 0 {
				r.Fatalf("%d were handed back, and %d came back", len(held), len(back))
			}
			r.want("leases", 0, r.b.leaseCount)
		}
	})
}

func TestRandomHistoryKeepsTheLimitAndConverges(t *testing.T) {
	for seed := range uint64(20) {
		scenario(t, Options{}, func(r rig) {
			random, limit := rand.New(rand.NewPCG(seed, 0)), 16
			r.b.add(0, 20_000, 10, "")
			r.allow(limit)
			after := r.pump()
			held := after(0)
			for range 100 {
				switch random.IntN(8) {
				case 0:
					r.b.dropStreams(errDropped)
				case 1:
					limit = 1 << random.IntN(8)
					r.allow(limit)
					pass(0)
				default:
					random.Shuffle(len(held), func(i, j int) { held[i], held[j] = held[j], held[i] })
					n := min(random.IntN(len(held)/2+2), len(held))
					r.settle(proxy.Ack, held[:n])
					held = held[n:]
				}
				before := len(held)
				held = append(held, after(time.Duration(150+random.IntN(900))*time.Millisecond)...)
				r.b.with(func() {
					if len(r.b.leases) != len(held) || len(held) > max(limit, before) || len(r.b.streams) > 1+spareStreams {
						r.Fatalf("seed %d: %d leased and %d held under a limit of %d, on %d streams", seed, len(r.b.leases), len(held), limit, len(r.b.streams))
					}
				})
			}
			for range 3 {
				r.settle(proxy.Ack, held)
				held = after(2 * time.Second)
			}
			if len(held) != limit {
				r.Errorf("seed %d: only %d of %d are in use", seed, len(held), limit)
			}
			r.b.with(func() { r.b.backlog = nil })
			r.settle(proxy.Ack, held)
			after(time.Minute)
			r.want("streams when idle", 1, r.b.openCount)
		})
	}
}

func TestZeroPauses(t *testing.T) {
	scenario(t, Options{}, func(r rig) {
		after := r.pump()
		for _, limit := range []int{0, 4, 0, 4} {
			r.allow(limit)
			pass(time.Second)
			r.b.add(0, 2, 1, "")
			got := after(time.Minute)
			if len(got) != limit {
				r.Errorf("%d messages under a limit of %d", len(got), limit)
			}
			r.settle(proxy.Ack, got)
		}
	})
}

func TestLimitHoldsOnAnEmulatorThatIgnoresIt(t *testing.T) {
	scenario(t, Options{}, func(r rig) {
		r.b.emulator = true
		r.b.add(0, 9, 1, "")
		r.allow(4)
		after := r.pump()
		r.settle(proxy.Ack, after(time.Second)[:3])
		if got := after(time.Hour); len(got) != 3 {
			r.Errorf("%d messages replaced 3", len(got))
		}
		r.want("streams opened in a silent hour", 1, r.b.openedCount)
		if err := r.Close(); err != nil {
			r.Error(err)
		}
		r.b.with(func() {
			if last := r.b.modacks[len(r.b.modacks)-1]; len(last.AckIds) != 2 || last.AckDeadlineSeconds != 0 {
				r.Errorf("Close did not hand back the rest: %v", last)
			}
		})
	})
}

func TestStoppingStrandsNothing(t *testing.T) {
	scenario(t, Options{}, func(r rig) {
		r.b.add(0, 600, 10<<10, "")
		r.allow(500)
		r.receive(100)
		pass(0)
		ctx, cancel := context.WithCancel(r.Context())
		cancel()
		if got, err := r.Receive(ctx); len(got) != 400 || !errors.Is(err, context.Canceled) {
			r.Errorf("got %d messages, %v", len(got), err)
		}
		pass(time.Minute)
		r.want("open streams", 0, r.b.openCount)
	})
}

func TestLeasesAreKeptWhileReceiveIsNotCalled(t *testing.T) {
	scenario(t, Options{}, func(r rig) {
		r.b.add(0, 500, 10<<10, "")
		r.allow(1 << 20)
		r.receive(100)
		pass(10 * time.Second)
		extended := map[string]bool{}
		r.want("leases extended", 400, func() int {
			for _, request := range r.b.modacks {
				for _, id := range request.AckIds {
					extended[id] = true
				}
			}
			return len(extended)
		})
		pass(5 * time.Minute)
		r.want("streams opened", 1, r.b.openedCount)
		r.b.add(500, 1, 1, "")
		r.receive(401)
	})
}

func TestHandedBackKeyIsNotOvertaken(t *testing.T) {
	// Small messages all wait in the inbox; large ones are in transit too.
	for _, size := range []int{1, 10 << 10} {
		scenario(t, Options{Ordered: true}, func(r rig) {
			r.b.add(0, 400, size, "k")
			r.allow(1000)
			first := r.receive(100)
			pass(0)
			r.settle(proxy.Ack, first[:40])
			r.settle(proxy.Release, first[40:])
			again := r.receive(360)
			for i, d := range again {
				if number(d.ID) != 40+i {
					r.Fatalf("message %s came in place of %d", d.ID, 40+i)
				}
			}
			r.settle(proxy.Ack, again)
			r.want("leases", 0, r.b.leaseCount)
			if len(r.keys.leased)+len(r.keys.barriers) > 0 || r.flow.out != (proxy.Limits{}) {
				r.Errorf("still remembered: %+v, %+v", r.keys, r.flow.out)
			}
		})
	}
}

func TestKeyFlowsWhenItsRedeliveryGoesElsewhere(t *testing.T) {
	scenario(t, Options{Ordered: true}, func(r rig) {
		r.b.add(0, 1, 1, "k")
		r.allow(10)
		first := r.receive(1)
		r.b.with(func() { r.b.free(first[0].Lease.ID) })
		r.settle(proxy.Release, first)
		r.b.add(1, 2, 1, "k")
		start := time.Now()
		if got := r.receive(2); got[0].ID != "1" || time.Since(start) > 0 {
			r.Errorf("got message %s after %v", got[0].ID, time.Since(start))
		}
	})
}

func TestWatchdogReplacesAMuteStream(t *testing.T) {
	scenario(t, Options{}, func(r rig) {
		r.allow(10)
		after := r.pump()
		after(10*time.Minute + time.Second)
		r.want("streams opened", 1, r.b.openedCount)
		r.b.with(func() { r.b.streams[0].mute = true })
		r.b.add(0, 1, 1, "")
		if got := after(keepaliveInterval + answerTimeout); len(got) != 1 {
			r.Errorf("got %d messages", len(got))
		}
	})
}

func TestRoutineDropsAreNotReported(t *testing.T) {
	scenario(t, Options{}, func(r rig) {
		r.allow(10)
		after := r.pump()
		drops := slices.Repeat([]error{errDropped, nil, status.Error(codes.Unauthenticated, "expired")}, 3)
		for _, err := range drops {
			after(time.Second)
			r.b.dropStreams(err)
		}
		after(time.Second)
		r.want("streams opened", len(drops)+1, r.b.openedCount)
	})
}

func TestLastingFaultsAreOutages(t *testing.T) {
	for code, want := range map[codes.Code]struct {
		state  proxy.State
		remedy string
	}{
		codes.NotFound:           {proxy.StateNotFound, "create the subscription"},
		codes.PermissionDenied:   {proxy.StatePermissionDenied, "roles/pubsub.subscriber"},
		codes.FailedPrecondition: {proxy.StateUnavailable, "cannot be pulled"},
		codes.Unavailable:        {proxy.StateUnavailable, subscription},
	} {
		for _, emulator := range []bool{false, true} {
			scenario(t, Options{}, func(r rig) {
				r.b.emulator, r.b.streamError = emulator, status.Error(code, "no")
				r.allow(10)
				start := time.Now()
				for range 10 {
					_, err := r.Receive(r.Context())
					r.wantOutage(err, want.state, want.remedy)
				}
				if time.Since(start) < 20*time.Second {
					r.Error("it does not back off")
				}
				r.b.with(func() { r.b.streamError = nil })
				if got, err := r.Receive(r.Context()); got != nil || err != nil {
					r.Errorf("after recovery: %v, %v", got, err)
				}
			})
		}
	}
}

func TestStreamsAreAddedForABacklogAndClosedWhenIdle(t *testing.T) {
	for maxMemory, breadth := range map[int64]int{512 << 20: maxBreadth, 64 << 20: 4} {
		scenario(t, Options{MaxMemory: maxMemory}, func(r rig) {
			const count, size = 8000, 20_000 // 16 s on one stream
			limit := proxy.Limits{Messages: 200, Bytes: 32 << 20}
			r.b.throttled = true
			r.b.add(0, count, size, "")
			after := r.pump()
			r.Allow(proxy.Limits{Messages: 100, Bytes: 16 << 20})
			r.settle(proxy.Ack, after(time.Millisecond))
			r.Allow(limit) // a spare stream takes up the rise, which must not pass for a broker without limits
			began, most := time.Now(), 0
			for received := 100; received < count && time.Since(began) < time.Minute; {
				got := after(5 * time.Millisecond)
				r.settle(proxy.Ack, got)
				received += len(got)
				r.b.with(func() { most = max(most, len(r.b.streams)) })
			}
			if took := time.Since(began); took > 6*time.Second || most < breadth || most > breadth+spareStreams {
				r.Errorf("it took %v on up to %d streams", took, most)
			}
			r.want("most leases", limit.Messages, func() int { return r.b.peak })
			for range 600 {
				r.settle(proxy.Ack, after(100*time.Millisecond))
			}
			r.want("streams when idle", 1, r.b.openCount)
		})
	}
}
