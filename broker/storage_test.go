package broker_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"go.etcd.io/bbolt"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/internal/disk"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/resource"
)

// filler is one message that fills a segment of smallSegments.
var (
	filler        = strings.Repeat("x", 4096)
	smallSegments = broker.Options{SegmentBytes: 4096}
)

func TestProgressAndAttemptsSurvive(t *testing.T) {
	for name, reopen := range map[string]func(*rig){"restart": (*rig).restart, "crash": func(r *rig) { synctest.Sleep(time.Second); r.crash() }} {
		t.Run(name, func(t *testing.T) {
			scenario(t, broker.Options{}, func(r *rig) {
				c := r.subscribe("s", &settings{DeadLetterPolicy: deadAfter(5), RetryPolicy: retryAfter(time.Minute, time.Minute)})
				r.publish("leased acked failed")
				got := c.expect("leased acked failed")
				c.ack(got[1])
				c.nack(got[2])
				reopen(r)
				again := c.expect("leased")
				equal(r, "ID", again[0].GetMessage().GetMessageId(), got[0].GetMessage().GetMessageId())
				equal(r, "attempt of the leased", again[0].GetDeliveryAttempt(), 1)
				c.ack(again...)
				equal(r, "attempt of the failed", c.pull(1, time.Hour)[0].GetDeliveryAttempt(), 2)
			})
		})
	}
}

func TestManyFailuresAreSavedLessOftenThanAcks(t *testing.T) {
	for name, c := range map[string]struct {
		reopen  func(*rig)
		attempt int32
	}{
		"crash at once": {(*rig).crash, 2},
		"later crash":   {func(r *rig) { synctest.Sleep(time.Second); r.crash() }, 3},
		"restart":       {(*rig).restart, 3},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, broker.Options{}, func(r *rig) {
				const many = 8000
				s := r.subscribe("s", &settings{DeadLetterPolicy: deadAfter(5)})
				r.publish("acked " + strings.Repeat("failing ", many))
				s.nack(s.pull(1+many, time.Second)...)
				r.must(r.b.Sync())
				got := s.pull(2, time.Second)
				s.ack(got[0])
				s.nack(got[1])
				r.must(r.b.Sync())
				c.reopen(r)
				s.wantBacklog(many)
				equal(r, "attempt", s.pull(1, time.Second)[0].GetDeliveryAttempt(), c.attempt)
			})
		})
	}
}

func TestPublishSurvivesACrashBeforeAnyCheckpoint(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{})
		r.publish("one")
		r.crash()
		c.expect("one")
	})
}

func TestDiskIsGivenBackAroundAStuckMessage(t *testing.T) {
	scenario(t, smallSegments, func(r *rig) {
		c, slow := r.subscribe("s", &settings{}), r.subscribe("slow", &settings{})
		for range 10 {
			r.publish(filler)
		}
		before := r.logBytes()
		c.ack(c.pull(10, time.Second)...)
		synctest.Sleep(time.Second)
		equal(r, "bytes while one subscription lags", r.logBytes(), before)
		got := slow.pull(10, time.Second)
		slow.ack(got[:3]...)
		slow.ack(got[4:]...)
		synctest.Sleep(time.Second)
		equal(r, "bytes around the stuck message", r.logBytes(), before/10)
		r.crash()
		equal(r, "stuck message", slow.expect(filler)[0].GetMessage().GetMessageId(), got[3].GetMessage().GetMessageId())
	})
}

func TestIdleTopicGivesBackItsLastSegment(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{})
		r.publish("one")
		c.ack(c.expect("one")...)
		synctest.Sleep(time.Minute)
		equal(r, "bytes", r.logBytes(), 0)
		r.restart()
		r.publish("two")
		c.expect("two")
	})
}

func TestDeletedTopicLastsAsLongAsItsSubscriptions(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{})
		r.publish("old")
		r.must(r.b.DeleteTopic(topic))
		r.must(r.b.DeleteTopic(deadTopic))
		r.must(r.b.CreateTopic(&pubsubpb.Topic{Name: topic}))
		synctest.Sleep(time.Minute)
		r.restart()
		equal(r, "topic", c.sub().Topic().GetName(), resource.DeletedTopic)
		c.expect("old")
		r.must(r.b.DeleteSubscription(c.name))
		synctest.Sleep(time.Minute)
		left, err := os.ReadDir(filepath.Join(r.dir, "topics"))
		r.must(err)
		equal(r, "folders left", len(left), 0)
		r.restart()
	})
}

func TestFullFolderRefusesPublishesAndStillDrains(t *testing.T) {
	scenario(t, broker.Options{MaxBytes: 4 * 4096}, func(r *rig) {
		c := r.subscribe("s", &settings{DeadLetterPolicy: deadAfter(1)})
		dead := r.subscribe("dead", &settings{Topic: deadTopic})
		for range 4 {
			r.publish(filler)
		}
		r.restart()
		_, err := r.b.Publish(topic, []message.Message{{Data: []byte("more")}})
		r.wantCode(err, codes.ResourceExhausted)
		c.nack(c.pull(10, time.Second)...)
		dead.wantBacklog(4)
		dead.ack(dead.pull(10, time.Second)...)
		synctest.Sleep(time.Second)
		r.publish("more")
	})
}

// clingyFS deletes nothing.
type clingyFS struct{ disk.FS }

func (clingyFS) Remove(string) error { return os.ErrPermission }

func TestSegmentsCountUntilTheyAreDeleted(t *testing.T) {
	scenario(t, broker.Options{MaxBytes: 2 * 4096, FS: clingyFS{disk.OS}}, func(r *rig) {
		for range 2 {
			r.publish(filler)
			synctest.Sleep(time.Second)
		}
		_, err := r.b.Publish(topic, []message.Message{{Data: []byte("more")}})
		r.wantCode(err, codes.ResourceExhausted)
	})
}

func TestCheckpointsTakeNoNewDisk(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		stateBytes := func() int64 {
			info, err := os.Stat(filepath.Join(r.dir, "state.db"))
			r.must(err)
			return info.Size()
		}
		c, before := r.subscribe("s", &settings{}), stateBytes()
		r.publish(strings.Repeat("failing ", 10_000))
		for range 3 {
			c.nack(c.pull(10_000, time.Second)...)
			synctest.Sleep(time.Second)
		}
		equal(r, "size of state.db", stateBytes(), before)
	})
}

func TestRetentionDropsAndCounts(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{MessageRetentionDuration: durationpb.New(10 * time.Minute)})
		r.publish("old")
		synctest.Sleep(6 * time.Minute)
		r.publish("new")
		synctest.Sleep(6 * time.Minute)
		c.expect("new")
		synctest.Sleep(6 * time.Minute)
		equal(r, "expired", c.sub().Stats().Expired, 2)
		equal(r, "bytes", r.logBytes(), 0)
	})
}

func TestRetentionFreesAKeyWhoseLaterMessageIsAcked(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{EnableMessageOrdering: true, MessageRetentionDuration: durationpb.New(10 * time.Minute)})
		r.publish("k:1")
		synctest.Sleep(9 * time.Minute)
		r.publish("k:2")
		got := c.expect("k:1 k:2")
		c.extend(10*time.Minute, got[0])
		c.ack(got[1])
		r.publish("k:3")
		synctest.Sleep(2 * time.Minute)
		c.ack(c.expect("k:3")...)
		c.wantBacklog(0)
		equal(r, "leased", c.sub().Stats().Leased, 0)
	})
}

func TestExpirationCountsIdleTimeButNotDowntime(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		policy := &pubsubpb.ExpirationPolicy{Ttl: durationpb.New(day)}
		idle, busy := r.subscribe("idle", &settings{ExpirationPolicy: policy}), r.subscribe("busy", &settings{ExpirationPolicy: policy})
		synctest.Sleep(day / 2)
		r.restartAfter(40 * day)
		equal(r, "subscriptions after the downtime", len(r.b.Subscriptions()), 2)
		st := busy.stream(broker.Unlimited, deadline)
		defer st.Close()
		synctest.Sleep(day/2 + 2*time.Hour)
		_, err := r.b.Subscription(idle.name)
		r.wantCode(err, codes.NotFound)
		synctest.Sleep(day)
		busy.wantBacklog(0)
	})
}

func (r *rig) wantRefused(dir, remedy string) {
	r.Helper()
	b, err := broker.Open(dir, broker.Options{})
	if err == nil {
		r.must(b.Close())
	}
	if err == nil || !strings.Contains(err.Error(), remedy) || strings.Contains(err.Error(), "\n") {
		r.Errorf("got %v, want one line with %q", err, remedy)
	}
}

func TestFoldersThatCannotBeUsed(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		holding := func(name, content string) string {
			dir := r.TempDir()
			r.must(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
			return dir
		}
		r.wantRefused(r.dir, "in use by another process")
		r.wantRefused(holding("FORMAT", "sidepost data format 3\n"), "run a newer Sidepost")
		r.wantRefused(holding("FORMAT", "something else"), "a folder of Sidepost's own")
		r.wantRefused(holding("state.db", "not a database"), "restore it from a backup")
		r.wantRefused(filepath.Join(holding("file", ""), "file"), "set SIDEPOST_DATA_DIR")

		r.publish("one")
		stateless := r.TempDir()
		r.must(os.CopyFS(filepath.Join(stateless, "topics"), os.DirFS(filepath.Join(r.dir, "topics"))))
		r.wantRefused(stateless, "restore the whole folder")
	})
}

// stored returns the size of the first value in a bucket of a closed folder.
func (r *rig) stored(bucket string) (size int) {
	db, err := bbolt.Open(filepath.Join(r.dir, "state.db"), 0o600, nil)
	r.must(err)
	defer db.Close()
	r.must(db.View(func(tx *bbolt.Tx) error {
		_, value := tx.Bucket([]byte(bucket)).Cursor().First()
		size = len(value)
		return nil
	}))
	return size
}

func TestCheckpointsOfALongLogStoreOnlyWhatChanged(t *testing.T) {
	const segments = 300
	for name, reopen := range map[string]func(wreck){
		"intact":         func(w wreck) { w.wantHealthy(); w.open() },
		"amendment lost": func(w wreck) { w.spoil("amendments"); w.mend("out of date") },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, broker.Options{SegmentBytes: 1}, func(r *rig) {
				w := wreck{client: r.subscribe("s", &settings{}), state: filepath.Join(r.dir, "state.db")}
				for range segments {
					r.publish("m")
				}
				r.must(r.b.Sync())
				full, got := r.logBytes(), w.pull(segments, time.Second)
				w.ack(got[1], got[segments-1])
				r.publish("last")
				r.must(r.b.Sync())
				equal(r, "the segment near the start is gone at once", r.logBytes() < full+full/segments, true)
				w.extend(time.Minute, got...)
				synctest.Sleep(11 * time.Second)
				equal(r, "the one far behind needed ones goes at a sweep", r.logBytes() < full, true)
				r.must(r.b.Close())
				if whole, amendment := r.stored("manifests"), r.stored("amendments"); amendment == 0 || amendment > 100 || whole < 6*segments {
					r.Errorf("the manifest has %d bytes, and its amendment %d", whole, amendment)
				}
				reopen(w)
				w.wantBacklog(segments - 1)
			})
		})
	}
}

func TestAmendedManifestsSurviveRandomAcksAndCrashes(t *testing.T) {
	scenario(t, broker.Options{SegmentBytes: 1}, func(r *rig) {
		c, random, waiting := r.subscribe("s", &settings{}), rand.New(rand.NewPCG(1, 2)), map[string]bool{}
		for round := range 40 {
			for i := range 1 + random.IntN(30) {
				word := fmt.Sprint(round, "-", i)
				r.publish(word)
				waiting[word] = true
			}
			got := c.pull(len(waiting), time.Second)
			equal(r, "waiting", len(got), len(waiting))
			for _, m := range got {
				word := string(m.GetMessage().GetData())
				equal(r, word+" is unacked", waiting[word], true)
				if random.IntN(3) > 0 {
					c.nack(m)
					continue
				}
				c.ack(m)
				delete(waiting, word)
				if random.IntN(4) == 0 {
					r.must(r.b.Sync())
				}
			}
			r.must(r.b.Sync())
			if random.IntN(5) == 0 {
				r.crash()
			}
		}
	})
}

// BenchmarkCheckpoint is a publish and its checkpoint, behind a backlog of so many segments.
func BenchmarkCheckpoint(b *testing.B) {
	for _, segments := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(segments), func(b *testing.B) {
			store, err := broker.Open(b.TempDir(), smallSegments)
			if err != nil {
				b.Fatal(err)
			}
			defer store.Close()
			err = store.CreateTopic(&pubsubpb.Topic{Name: topic})
			if err == nil {
				_, err = store.CreateSubscription(&settings{Name: "projects/p/subscriptions/s", Topic: topic, MessageRetentionDuration: durationpb.New(day)}, broker.FromAPI)
			}
			for i := 0; i < segments && err == nil; i++ {
				_, err = store.Publish(topic, []message.Message{{Data: []byte(filler)}})
			}
			for b.Loop() {
				_, publishErr := store.Publish(topic, []message.Message{{Data: []byte("x")}})
				if err := errors.Join(err, publishErr, store.Sync()); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
