package broker_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/internal/disk/disktest"
	"github.com/sidepost/sidepost/internal/recycle"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/deadletter"
)

// consume leases the first n messages, and returns their tickets and dead letters.
func (c client) consume(n int) (tickets []broker.Ticket, letters []message.Message) {
	consumer := c.sub().Consume(n)
	consumer.Allow(broker.Room{Messages: n, Bytes: 1 << 20})
	c.must(consumer.Lease(c.Context(), func(m *message.Message, _ *recycle.Shared, t broker.Ticket, _ int) {
		tickets, letters = append(tickets, t), append(letters, deadletter.Letter(m, c.name, 1, deadletter.Cause{}))
	}))
	return tickets, letters
}

// leaveInDoubt crashes with an intent open for the first n messages.
func (c client) leaveInDoubt(n int) {
	tickets, _ := c.consume(n)
	_, err := c.sub().Intend(broker.Plan{Name: []byte("batch")}, tickets)
	c.must(err)
	c.crash()
}

// wantDoubt expects one intent in doubt, with these words, and returns it.
func (c client) wantDoubt(words string) *broker.Intent {
	c.Helper()
	doubts := c.sub().Doubts()
	equal(c.rig, "intents in doubt", len(doubts), 1)
	var got []string
	c.must(doubts[0].Each(func(m *message.Message) error {
		got = append(got, string(m.Data))
		return nil
	}))
	equal(c.rig, "in doubt", string(doubts[0].Name)+": "+strings.Join(got, " "), "batch: "+words)
	return doubts[0]
}

func TestIntentKeepsItsMessagesPastTheirRetention(t *testing.T) {
	scenario(t, broker.Options{SegmentBytes: 10}, func(r *rig) {
		c := r.subscribe("export", &settings{MessageRetentionDuration: durationpb.New(time.Hour)})
		r.publish("a b")
		r.publish("c")
		c.leaveInDoubt(2)
		synctest.Sleep(2 * time.Hour)
		r.publish("new")
		c.expect("")
		c.wantBacklog(3)
		c.wantDoubt("a b").End(1)
		c.expect("new")
	})
}

func TestSeekActsAsIfIntentsHadBeenSettled(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("export", &settings{RetainAckedMessages: true})
		var times []time.Time
		for word := range strings.FieldsSeq("purged waiting replayed") {
			synctest.Sleep(time.Minute)
			times = append(times, time.Now())
			r.publish(word)
		}
		r.publish("acked")
		c.ack(c.expect("purged waiting replayed acked")[3])
		r.restart()
		c.leaveInDoubt(3)
		_, err := c.sub().Purge(times[1], false)
		r.must(err)
		_, err = c.sub().Replay(times[2], false)
		r.must(err)
		r.crash()
		c.wantDoubt("waiting").End(1)
		c.expect("replayed acked")
	})
}

func TestTicketsFromBeforeASeekMakeNoIntent(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("export", &settings{})
		r.publish("a")
		tickets, _ := c.consume(1)
		r.must(c.sub().SeekToTime(time.Now().Add(time.Second)))
		if _, err := c.sub().Intend(broker.Plan{}, tickets); err == nil {
			r.Error("a purged message may still be written")
		}
	})
}

func TestRestoreAndDeletionForgetIntents(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("export", &settings{})
		r.publish("a")
		c.leaveInDoubt(1)
		saved, intent := r.backup(), c.wantDoubt("a")
		r.must(r.b.DeleteSubscription(c.name))
		intent.End(1)
		r.restart()

		r.dir = filepath.Join(r.TempDir(), "restored")
		r.must(broker.Restore(r.dir, bytes.NewReader(saved)))
		r.restart()
		c.expect("a")
	})
}

func TestCrashInAForwardLeavesAMessageOrItsLetter(t *testing.T) {
	fs := disktest.New()
	scenario(t, broker.Options{FS: fs}, func(r *rig) {
		c, dead := r.subscribe("export", &settings{}), r.subscribe("dead", &settings{Topic: deadTopic})
		r.publish("a")
		tickets, letters := c.consume(1)
		var state []byte // as it is while the letter is being written
		var before *disktest.FS
		fs.Before = func(op string) (err error) {
			if op == "write" && state == nil {
				before = fs.AfterPowerCut(rand.New(rand.NewPCG(powerCutSeed, 0)))
				state, err = os.ReadFile(filepath.Join(r.dir, "state.db"))
			}
			return err
		}
		r.must(c.sub().ForwardOnce(deadTopic, letters, tickets))
		fs.Before = nil
		for disk, want := range map[*disktest.FS][2]string{before: {"a", ""}, fs.AfterPowerCut(rand.New(rand.NewPCG(powerCutSeed, 0))): {"", "a"}} {
			r.must(r.b.Close())
			r.must(os.WriteFile(filepath.Join(r.dir, "state.db"), state, 0o600))
			r.opts.FS = disk
			r.open()
			c.expect(want[0])
			dead.expect(want[1])
		}
	})
}
