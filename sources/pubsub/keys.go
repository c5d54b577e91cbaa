package pubsub

import (
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sidepost/sidepost/proxy"
)

// keys keeps later messages of an ordering key from overtaking one that was
// handed back. The broker sends them all again, but their first copies may be
// in the inbox or still in transit.
type keys struct {
	leased   map[string][]leased // in order of arrival, until settled or brought back
	barriers map[string]*barrier
}

type leased struct {
	ackID   string
	message fingerprint
}

// A fingerprint stands for a message ID, which would keep its payload in memory.
type fingerprint uint64

var fingerprintSeed = maphash.MakeSeed()

// A barrier turns a key's messages back until a redelivery begins: with the
// message that was handed back or, if another replica or a dead-letter topic
// has taken that, with one that the barrier itself turned back.
type barrier struct {
	returned map[fingerprint]bool
	raised   time.Time
}

// admit reports whether d may go on to the inbox.
func (k *keys) admit(d *proxy.Delivery) bool {
	key, id := d.Lease.Key, fingerprint(maphash.String(fingerprintSeed, d.ID))
	if b := k.barriers[key]; b != nil {
		if !b.returned[id] {
			b.returned[id] = true
			return false
		}
		delete(k.barriers, key)
	}
	k.leased[key] = append(k.leased[key], leased{d.Lease.ID, id})
	return true
}

// locate returns the leases of l's key and l's place among them. That is
// negative if an earlier message has already brought l's back.
func (k *keys) locate(l *proxy.Lease) ([]leased, int) {
	all := k.leased[l.Key]
	return all, slices.IndexFunc(all, func(other leased) bool { return other.ackID == l.ID })
}

func (k *keys) set(key string, rest []leased) {
	if len(rest) == 0 {
		delete(k.leased, key)
	} else {
		k.leased[key] = rest
	}
}

// ack forgets leases.
func (k *keys) ack(leases []proxy.Lease) {
	for i := range leases {
		if all, at := k.locate(&leases[i]); at >= 0 {
			copy(all[1:], all[:at]) // the usual case, the first, moves nothing
			all[0] = leased{}
			k.set(leases[i].Key, all[1:])
		}
	}
}

// handBack raises a barrier for the key of each lease, and returns the ack IDs
// of the later messages that go back with them.
func (k *keys) handBack(leases []proxy.Lease) map[string]bool {
	later := map[string]bool{}
	for i := range leases {
		all, at := k.locate(&leases[i])
		if at < 0 {
			continue
		}
		for _, l := range all[at+1:] {
			later[l.ackID] = true
		}
		k.barriers[strings.Clone(leases[i].Key)] = &barrier{map[fingerprint]bool{all[at].message: true}, time.Now()}
		k.set(leases[i].Key, all[:at])
	}
	return later
}

// expireBarriers drops those raised before cutoff, since when nothing can still be in transit.
func (k *keys) expireBarriers(cutoff time.Time) {
	maps.DeleteFunc(k.barriers, func(_ string, b *barrier) bool { return b.raised.Before(cutoff) })
}
