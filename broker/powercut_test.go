package broker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/internal/disk"
	"github.com/sidepost/sidepost/internal/disk/disktest"
	"github.com/sidepost/sidepost/message"
)

const (
	powerCutSeed = 1
	tearsPerCut  = 2

	// The workload's subscriptions: one that dead-letters, one that lags, and that of the letters.
	eager   = "projects/p/subscriptions/eager"
	lagging = "projects/p/subscriptions/lagging"
	letters = "projects/p/subscriptions/letters"
)

// A ledger is what the broker's clients have been told. Every text is unique.
type ledger struct {
	ids     map[string]string // of the confirmed texts
	owed    map[debt]bool
	highest map[string]uint64 // by topic, the last ID that anyone saw
}

// A debt is a confirmed text that a subscription has not acked.
type debt struct{ subscription, text string }

// debtOf counts a dead letter as a delivery of the message that it carries.
func debtOf(subscription string, m *pubsubpb.ReceivedMessage) debt {
	if subscription == letters {
		subscription = eager
	}
	return debt{subscription, string(m.GetMessage().GetData())}
}

func (l ledger) clone() ledger {
	return ledger{maps.Clone(l.ids), maps.Clone(l.owed), maps.Clone(l.highest)}
}

// A cut is one moment at which the power fails.
type cut struct {
	during      string
	disks       []*disktest.FS // each with one of the checkpoints
	checkpoints [][]byte       // state.db
	ledger      ledger
}

// recordCuts runs a workload, and cuts a copy of the disk at every change to it and after every step.
func recordCuts(r *rig, fs *disktest.FS) (cuts []cut) {
	random, tearing := rand.New(rand.NewPCG(powerCutSeed, 0)), rand.New(rand.NewPCG(powerCutSeed, 1))
	told := ledger{map[string]string{}, map[debt]bool{}, map[string]uint64{}}
	clients := []client{
		r.subscribe("eager", &settings{DeadLetterPolicy: deadAfter(1)}),
		r.subscribe("lagging", &settings{}),
		r.subscribe("letters", &settings{Topic: deadTopic}),
	}
	var last []byte
	var mu sync.Mutex // checkpoints in the background cut the power too
	tell := func(update func()) {
		mu.Lock()
		defer mu.Unlock()
		update()
	}
	cutPower := func(during string) {
		mu.Lock()
		defer mu.Unlock()
		// bbolt commits atomically and syncs, so the logs as they are now can
		// meet the checkpoint of the previous cut, or one made since.
		state, err := os.ReadFile(filepath.Join(r.dir, "state.db"))
		r.must(err)
		possible := [][]byte{last}
		if last == nil {
			possible, last = [][]byte{state}, state
		} else if !bytes.Equal(state, last) {
			possible, last = append(possible, state), state
		}
		c := cut{during: during, ledger: told.clone()}
		for _, checkpoint := range possible {
			for range tearsPerCut {
				c.disks, c.checkpoints = append(c.disks, fs.AfterPowerCut(tearing)), append(c.checkpoints, checkpoint)
			}
		}
		cuts = append(cuts, c)
	}
	fs.Before = func(op string) error {
		if op != "read" && op != "open" && op != "list" {
			cutPower(op)
		}
		return nil
	}
	defer func() { fs.Before = nil }()

	publish := func() {
		batch := make([]message.Message, 1+random.IntN(3))
		for i := range batch {
			batch[i].Data = fmt.Appendf(nil, "%d%s", len(told.ids)+i, filler[:1+random.IntN(200)])
		}
		ids, err := r.b.Publish(topic, batch)
		r.must(err)
		for i, m := range batch {
			text, id := string(m.Data), ids[i]
			tell(func() {
				told.ids[text], told.highest[topic] = strconv.FormatUint(id, 10), id
				told.owed[debt{eager, text}], told.owed[debt{lagging, text}] = true, true
			})
		}
		cutPower("a confirmation")
	}
	settle := func(c client, most int) {
		got := c.pull(most, time.Millisecond)
		random.Shuffle(len(got), func(i, j int) { got[i], got[j] = got[j], got[i] })
		for _, m := range got {
			if c.name == letters {
				tell(func() { told.highest[deadTopic] = max(told.highest[deadTopic], idOf(r, m)) })
			}
			if c.name != letters && random.IntN(4) == 0 {
				c.nack(m)
			} else {
				tell(func() { delete(told.owed, debtOf(c.name, m)) })
				c.ack(m)
			}
			if random.IntN(5) == 0 {
				r.must(r.b.Sync())
				cutPower("a checkpoint")
			}
		}
	}
	for round := range 40 {
		publish()
		settle(clients[0], 3)
		if round%4 == 3 {
			settle(clients[1], 100)
			settle(clients[2], 100)
		}
		if round%16 == 11 { // idle logs give back their last segments
			settle(clients[1], 100)
			for range 3 {
				synctest.Sleep(10 * time.Second)
				cutPower("a sweep")
			}
		}
	}
	return cuts
}

func idOf(r *rig, m *pubsubpb.ReceivedMessage) uint64 {
	id, err := strconv.ParseUint(m.GetMessage().GetMessageId(), 10, 64)
	r.must(err)
	return id
}

// recovers opens what a cut left, and checks it against what clients were told.
func recovers(r *rig, fs *disktest.FS, checkpoint []byte, told ledger) (err error) {
	r.must(os.WriteFile(filepath.Join(r.dir, "state.db"), checkpoint, 0o600))
	b, err := broker.Open(r.dir, broker.Options{FS: fs, SegmentBytes: r.opts.SegmentBytes})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()

	// Progress that reached past the end of a log would skip these.
	for name, text := range map[string]string{topic: "new", deadTopic: "new letter"} {
		ids, err := b.Publish(name, []message.Message{{Data: []byte(text)}})
		if err != nil {
			return err
		}
		if id := ids[0]; id <= told.highest[name] {
			return fmt.Errorf("ID %d of %s is used again", id, name)
		}
	}
	for _, d := range []debt{{eager, "new"}, {lagging, "new"}, {eager, "new letter"}} {
		told.owed[d] = true
	}
	for _, name := range []string{eager, lagging, letters} {
		got, err := everything(r.Context(), b, name)
		if err != nil {
			return err
		}
		for _, m := range got {
			d := debtOf(name, m)
			if id, confirmed := told.ids[d.text]; confirmed && name != letters && id != m.GetMessage().GetMessageId() {
				return fmt.Errorf("message %s came back as %s", id, m.GetMessage().GetMessageId())
			}
			delete(told.owed, d)
		}
	}
	for d := range told.owed {
		return fmt.Errorf("%s lost message %s", d.subscription, strings.TrimRight(d.text, "x"))
	}
	return nil
}

// everything leases all that a subscription has, and returns its failure where a client would end the test.
func everything(ctx context.Context, b *broker.Broker, name string) (received, error) {
	s, err := b.Subscription(name)
	if err != nil {
		return nil, err
	}
	st, err := s.OpenStream(broker.Unlimited, deadline)
	if err != nil {
		return nil, err
	}
	defer st.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Millisecond)
	defer cancel()
	var all, encoded []byte
	for err == nil {
		encoded, err = st.Next(ctx, 1000)
		all = append(all, encoded...)
	}
	if !errors.Is(err, context.DeadlineExceeded) {
		return nil, err
	}
	var response pubsubpb.PullResponse
	err = proto.Unmarshal(all, &response)
	return response.GetReceivedMessages(), err
}

// firstLoss tries every cut of a broker that reaches fs through view.
func firstLoss(t *testing.T, fs *disktest.FS, view disk.FS) (loss error) {
	scenario(t, broker.Options{FS: view, SegmentBytes: 600}, func(r *rig) {
		cuts := recordCuts(r, fs)
		r.must(r.b.Close())
		defer func() { // for scenario to close
			r.dir, r.opts = r.TempDir(), broker.Options{FS: disktest.New()}
			r.open()
		}()
		kinds, recoveries := map[string]int{}, 0
		for i, c := range cuts {
			kinds[c.during]++
			for j := range c.disks {
				recoveries++
				if err := recovers(r, c.disks[j], c.checkpoints[j], c.ledger.clone()); err != nil {
					loss = fmt.Errorf("seed %d, cut %d, at %s: %w", powerCutSeed, i, c.during, err)
					return
				}
			}
		}
		r.Logf("%d cuts, %d pairings with a checkpoint, %d recoveries: %v", len(cuts), recoveries/tearsPerCut, recoveries, kinds)
		if kinds["create"] < 5 || kinds["remove"] < 5 || kinds["mkdir"] < 2 || cuts[len(cuts)-1].ledger.highest[deadTopic] == 0 {
			r.Errorf("the workload has too few rolls, deletions or dead letters: %v", kinds)
		}
	})
	return loss
}

func TestPowerCutsLoseNothing(t *testing.T) {
	t.Parallel()
	fs := disktest.New()
	if err := firstLoss(t, fs, fs); err != nil {
		t.Fatal(err)
	}
}

type (
	noFileSync   struct{ disk.FS }
	unsyncedFile struct{ disk.File }
	noFolderSync struct{ disk.FS }
)

func (n noFileSync) Create(path string) (disk.File, error) {
	f, err := n.FS.Create(path)
	return unsyncedFile{f}, err
}

func (unsyncedFile) Sync() error          { return nil }
func (noFolderSync) SyncDir(string) error { return nil }

func TestPowerCutsExposeAMissingSync(t *testing.T) {
	t.Parallel()
	files, folders := disktest.New(), disktest.New()
	for what, loss := range map[string]error{
		"files":   firstLoss(t, files, noFileSync{files}),
		"folders": firstLoss(t, folders, noFolderSync{folders}),
	} {
		if t.Logf("without syncing %s: %v", what, loss); loss == nil {
			t.Errorf("nothing was lost without syncing %s", what)
		}
	}
}
