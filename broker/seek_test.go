package broker_test

import (
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/broker"
)

const snapshot = "projects/p/snapshots/before"

func TestSeekReplaysOnlyWhatIsRetained(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		start := time.Now()
		plain, retaining := r.subscribe("plain", &settings{}), r.subscribe("retaining", &settings{RetainAckedMessages: true})
		r.publish("a b")
		plain.ack(plain.expect("a b")[0])
		retaining.ack(retaining.expect("a b")...)
		late := r.subscribe("late", &settings{RetainAckedMessages: true})
		for c, want := range map[client]string{plain: "b", retaining: "a b", late: ""} {
			r.must(c.sub().SeekToTime(start))
			c.expect(want)
		}

		_, err := r.b.UpdateTopic(topic, func(t *pubsubpb.Topic) error {
			t.MessageRetentionDuration = durationpb.New(day)
			return nil
		})
		r.must(err)
		r.publish("c")
		later := r.subscribe("later", &settings{})
		r.must(later.sub().SeekToTime(start))
		r.crash()
		later.expect("c") // the topic retains nothing from before it was told to

		r.must(later.sub().SeekToTime(time.Now().Add(day)))
		r.publish("d")
		later.expect("d")
	})
}

func TestSnapshotOutlivesAcksItsSourceAndARestart(t *testing.T) {
	scenario(t, broker.Options{SegmentBytes: 1}, func(r *rig) {
		source := r.subscribe("source", &settings{})
		r.publish("a")
		r.publish("b")
		got := source.expect("a b")
		source.ack(got[0])
		_, err := r.b.CreateSnapshot(&pubsubpb.Snapshot{Name: snapshot}, source.sub())
		r.must(err)
		r.must(r.b.DeleteSubscription(source.name))
		r.publish("c")
		synctest.Sleep(time.Minute)
		r.crash()

		other := r.subscribe("other", &settings{})
		r.must(other.sub().SeekToSnapshot(snapshot))
		other.ack(other.expect("b c")...)
		r.wantCode(r.subscribe("elsewhere", &settings{Topic: deadTopic}).sub().SeekToSnapshot(snapshot), codes.FailedPrecondition)

		r.restartAfter(7 * day)
		synctest.Sleep(time.Minute)
		r.wantCode(other.sub().SeekToSnapshot(snapshot), codes.NotFound)
		equal(r, "log bytes", r.logBytes(), 0)
	})
}

func TestDetachDropsTheBacklogForGood(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{})
		r.publish("a")
		r.must(c.sub().Detach())
		r.restart()
		synctest.Sleep(time.Minute)
		_, err := c.sub().OpenStream(broker.Unlimited, deadline)
		r.wantCode(err, codes.FailedPrecondition)
		r.wantCode(c.sub().SeekToTime(time.Now()), codes.FailedPrecondition)
		equal(r, "log bytes", r.logBytes(), 0)
	})
}

func TestFilterAcksWithoutAReader(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{Filter: "attributes:wanted"})
		r.publish("a b")
		synctest.Sleep(time.Minute)
		c.wantBacklog(0)
		equal(r, "filtered", c.sub().Stats().Filtered, 2)
		equal(r, "log bytes", r.logBytes(), 0)
	})
}

func TestRetentionThatIsTurnedOnBringsNothingBack(t *testing.T) {
	for name, turnOn := range map[string]func(client) error{
		"subscription": func(c client) error {
			_, err := c.b.UpdateSubscription(c.name, broker.FromAPI, func(s *settings) error { s.RetainAckedMessages = true; return nil })
			return err
		},
		"topic": func(c client) error {
			_, err := c.b.UpdateTopic(topic, func(t *pubsubpb.Topic) error { t.MessageRetentionDuration = durationpb.New(day); return nil })
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, broker.Options{}, func(r *rig) {
				began, c := time.Now(), r.subscribe("s", &settings{})
				r.subscribe("keeps-the-segment", &settings{})
				r.publish("purged")
				synctest.Sleep(time.Second)
				r.must(c.sub().SeekToTime(time.Now()))
				r.must(turnOn(c))
				r.publish("retained")
				c.ack(c.expect("retained")...)
				r.restart()
				r.must(c.sub().SeekToTime(began))
				c.expect("retained")
			})
		})
	}
}

func TestPauseOutlastsACrashAndLetsLeasesBeSettled(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("pull", &settings{})
		r.publish("out")
		out := c.expect("out")
		r.must(c.sub().Pause(true))
		r.publish("waiting")
		c.ack(out...)
		synctest.Sleep(time.Second)
		r.crash()
		c.expect("")
		r.must(c.sub().Pause(false))
		r.crash()
		c.expect("waiting")
	})
}

func TestPurgeSparesNewerMessagesAndReplayKeepsOlderOnes(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("pull", &settings{RetainAckedMessages: true})
		wantCount := func(want uint64) func(uint64, error) {
			return func(got uint64, err error) {
				r.must(err)
				equal(r, "count", got, want)
			}
		}
		r.publish("old")
		synctest.Sleep(time.Minute)
		middle := time.Now()
		r.publish("new1 new2")
		c.ack(c.expect("old new1 new2")[1:]...)
		wantCount(2)(c.sub().Replay(middle, true))
		c.wantBacklog(1)
		wantCount(2)(c.sub().Replay(middle, false))
		c.expect("old new1 new2")
		wantCount(1)(c.sub().Purge(middle, false))
		r.crash()
		c.expect("new1 new2")
	})
}
