package broker_test

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/message"
)

func TestExactlyOnceLeasesOutliveACrash(t *testing.T) {
	for _, ordered := range []bool{false, true} {
		scenario(t, broker.Options{}, func(r *rig) {
			c := r.subscribe("s", &settings{EnableExactlyOnceDelivery: true, EnableMessageOrdering: ordered})
			r.publish("nacked a:1 a:2 extended expiring")
			got := c.expect("nacked a:1 a:2 extended expiring")
			c.nack(got[0])
			c.extend(time.Minute, got[1:4]...)
			r.publish("unread")
			r.crash()

			again := c.pull(10, time.Millisecond)
			equal(r, "free at once", text(again), "nacked unread")
			c.ack(again...)
			equal(r, "refused acks", len(c.ack(got[1], got[2]).Invalid), 0)
			synctest.Sleep(deadline + time.Second)
			c.ack(c.expect("expiring")...)
			equal(r, "refused acks", len(c.ack(got[3]).Invalid), 0)
			c.wantBacklog(0)
		})
	}
}

func TestNoIDIsGivenTwice(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		r.restartAfter(30 * 365 * day) // to a time at which IDs follow the clock
		seen := map[uint64]bool{}
		publish := func(topic string, count int) {
			ids, err := r.b.Publish(topic, make([]message.Message, count))
			r.must(err)
			for _, id := range ids {
				equal(r, "an ID that was given before", seen[id], false)
				seen[id] = true
			}
		}
		publish(topic, 1)
		backup := t.TempDir()
		r.must(os.CopyFS(backup, os.DirFS(r.dir)))
		publish(topic, 1000)
		publish(deadTopic, 1000)

		r.dir = backup
		r.restartAfter(time.Second)
		publish(topic, 1000)
		publish(deadTopic, 1000)
	})
}

func TestIDsStayTheSameAcrossBlocksAndRestarts(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{})
		var told []uint64
		for _, filling := range []int{1<<22 - 2, 0} {
			_, err := r.b.Publish(topic, make([]message.Message, filling))
			r.must(err)
			ids, err := r.b.Publish(topic, []message.Message{{Data: []byte("a")}, {Data: []byte("b")}, {Data: []byte("c")}})
			r.must(err)
			told = append(told, ids...)
			r.restart()
		}
		for got := (received{}); len(told) > 0; got, told = got[1:], told[1:] {
			if len(got) == 0 {
				got = c.pull(10, time.Second)
			}
			equal(r, "ID", idOf(r, got[0]), told[0])
		}
	})
}

func TestExactlyOnceLeasesExpireWhileTheBrokerIsDown(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{EnableExactlyOnceDelivery: true})
		r.publish("acked leased")
		old := c.expect("acked leased")
		c.ack(old[0])
		r.restartAfter(deadline + time.Second)
		again := c.expect("leased")
		equal(r, "refused of the acked", len(c.ack(old[0]).Invalid), 0)
		equal(r, "refused of the old lease", len(c.ack(old[1]).Invalid), 1)
		equal(r, "refused of the new lease", len(c.ack(again...).Invalid), 0)
	})
}
