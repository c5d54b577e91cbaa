package broker_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/broker"
)

// An entry is what the model knows of one unacked message.
type entry struct {
	word, key string // no key if the subscription is unordered
	published time.Time
	failures  int32
	out       *pubsubpb.ReceivedMessage
	acked     bool // but an earlier message of its key is not
}

// A model is a subscription as a plain list, oldest first.
type model struct {
	client
	entries []*entry
	history []*entry // acked ones too
}

// earlier returns the entries that e must follow.
func (m *model) earlier(e *entry) []*entry {
	return slices.DeleteFunc(slices.Clone(m.entries[:slices.Index(m.entries, e)]), func(o *entry) bool { return e.key == "" || o.key != e.key })
}

func (m *model) pullSome(most int) {
	busy := func(e *entry) bool { return e.out != nil }
	ready := slices.DeleteFunc(slices.Clone(m.entries), func(e *entry) bool { return busy(e) || slices.ContainsFunc(m.earlier(e), busy) })
	got := m.pull(most, time.Microsecond)
	equal(m.rig, "messages pulled", len(got), min(most, len(ready)))
	for _, d := range got {
		i := slices.IndexFunc(ready, func(e *entry) bool { return !busy(e) && e.word == text(received{d}) })
		if i < 0 || slices.ContainsFunc(m.earlier(ready[i]), func(e *entry) bool { return !busy(e) }) {
			m.Fatalf("%s came out of turn", text(received{d}))
		}
		equal(m.rig, "attempt", d.GetDeliveryAttempt(), ready[i].failures+1)
		ready[i].out = d
	}
}

func (m *model) acked(e *entry) {
	e.acked = true
	for _, e := range slices.Clone(m.entries) {
		if e.acked && len(m.earlier(e)) == 0 {
			m.entries = slices.DeleteFunc(m.entries, func(o *entry) bool { return o == e })
		}
	}
}

func (m *model) failed(e *entry) {
	e.failures++
	for _, o := range m.entries {
		if o == e || slices.Contains(m.earlier(o), e) {
			o.out, o.acked = nil, false
		}
	}
}

func (m *model) step(random *rand.Rand, number int, ordered bool) {
	out := slices.DeleteFunc(slices.Clone(m.entries), func(e *entry) bool { return e.out == nil || e.acked })
	switch n := random.IntN(100); {
	case n < 22:
		key := []string{"", "a", "a", "b", "c"}[random.IntN(5)]
		e := &entry{word: fmt.Sprint(key, ":", number)}
		if ordered {
			e.key = key
		}
		synctest.Sleep(time.Millisecond)
		e.published = time.Now().Truncate(time.Millisecond)
		m.publish(e.word)
		m.entries, m.history = append(m.entries, e), append(m.history, e)
	case n < 48:
		m.pullSome(1 + random.IntN(6))
	case n < 52:
		synctest.Sleep(deadline + time.Second)
		for _, e := range out {
			m.failed(e)
		}
	case n < 54:
		if synctest.Sleep(time.Second / 5); n == 52 {
			m.restart()
		} else {
			m.crash()
		}
		for _, e := range m.entries {
			e.out, e.acked = nil, false
		}
	case n < 56 && len(m.history) > 0:
		from := len(m.history) - 1 - random.IntN(min(len(m.history), 12))
		m.must(m.sub().SeekToTime(m.history[from].published))
		for _, e := range out {
			m.ack(e.out) // too late to count
		}
		m.entries = slices.Clone(m.history[from:])
		for _, e := range m.entries {
			e.out, e.acked, e.failures = nil, false, 0
		}
	case len(out) == 0:
	case n < 90:
		e := out[random.IntN(len(out))]
		m.ack(e.out)
		m.acked(e)
	default:
		e := out[random.IntN(len(out))]
		m.nack(e.out)
		m.failed(e)
	}
	m.wantBacklog(len(m.entries))
}

func TestRandomHistoriesMatchTheModel(t *testing.T) {
	for seed := range uint64(6) {
		ordered := seed%3 > 0
		t.Run(fmt.Sprintf("seed %d ordered %t", seed, ordered), func(t *testing.T) {
			scenario(t, broker.Options{SegmentBytes: 256}, func(r *rig) {
				m := model{client: r.subscribe("s", &settings{EnableMessageOrdering: ordered, RetainAckedMessages: true, DeadLetterPolicy: deadAfter(100)})}
				random := rand.New(rand.NewPCG(seed, 0))
				for number := range 500 {
					m.step(random, number, ordered)
				}
			})
		})
	}
}
