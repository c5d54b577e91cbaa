package sidecar_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/internal/standin/bigquerytest"
	"github.com/sidepost/sidepost/internal/standin/googletest"
	"github.com/sidepost/sidepost/internal/standin/storagetest"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/bigquery"
	"github.com/sidepost/sidepost/sinks/storage"
	"github.com/sidepost/sidepost/sources/embedded"
)

type export interface {
	proxy.Sink
	proxy.Settler
	Close() error
}

// A site is an empty destination. It returns a way to open it, and one to list its records.
type site func(t *testing.T) (open func() (export, error), records func() []string)

func linesUnder(t *testing.T, pattern string) (lines []string) {
	paths, err := filepath.Glob(pattern)
	check(t, err)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		check(t, err)
		lines = append(lines, strings.Fields(string(text))...)
	}
	return lines
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var (
	tableConfig  = &pubsubpb.BigQueryConfig{Table: "p.d.t", UseTableSchema: true}
	bucketConfig = &pubsubpb.CloudStorageConfig{Bucket: "files", MaxDuration: durationpb.New(5 * time.Millisecond)}
)

var sites = map[string]site{
	"BigQuery": func(t *testing.T) (func() (export, error), func() []string) {
		server := bigquerytest.Start(t)
		server.SetTable("p.d.t", bigquerytest.Columns("n INT64")...)
		opts := bigquery.Options{Config: tableConfig, EmulatorHost: server.Address()}
		return func() (export, error) { return bigquery.New(opts) }, func() (rows []string) {
			for _, r := range server.Rows("p.d.t") {
				rows = append(rows, r.String())
			}
			return rows
		}
	},
	"local table": func(t *testing.T) (func() (export, error), func() []string) {
		opts := bigquery.Options{Config: tableConfig, Dir: t.TempDir()}
		check(t, os.WriteFile(filepath.Join(opts.Dir, "p.d.t.schema.json"), []byte(`[{"name":"n","type":"INTEGER"}]`), 0o600))
		return func() (export, error) { return bigquery.New(opts) }, func() []string { return linesUnder(t, filepath.Join(opts.Dir, "*.jsonl")) }
	},
	"Cloud Storage": func(t *testing.T) (func() (export, error), func() []string) {
		server := storagetest.Start(t)
		server.CreateBucket("files")
		opts := storage.Options{Config: bucketConfig, EmulatorHost: server.Address()}
		return func() (export, error) { return storage.New(opts) }, func() (lines []string) {
			for _, object := range server.Objects("files") {
				lines = append(lines, strings.Fields(string(object.Content))...)
			}
			return lines
		}
	},
	"local bucket": func(t *testing.T) (func() (export, error), func() []string) {
		opts := storage.Options{Config: bucketConfig, Dir: t.TempDir()}
		return func() (export, error) { return storage.New(opts) }, func() []string { return linesUnder(t, filepath.Join(opts.Dir, "files", "*")) }
	},
}

const (
	eventsTopic, deadTopic = "projects/p/topics/events", "projects/p/topics/dead"
	exporter, letterBox    = "projects/p/subscriptions/export", "projects/p/subscriptions/dead"
	poison                 = "poison"
)

var errStruck = errors.New("the fault has struck")

// A life is one run of a broker and a proxy. Its fault strikes after so many steps: a
// power cut, which keeps the folder as it is on disk and lets nothing further out, or
// else one call that fails.
type life struct {
	export
	embedded.Intents
	t        *testing.T
	dir      string
	cutPower bool

	mu       sync.Mutex
	steps    int
	survivor string // the folder that the power cut has left
}

func (l *life) step() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.steps--
	if l.steps == -1 && l.cutPower {
		l.survivor = l.t.TempDir()
		if err := os.CopyFS(l.survivor, withoutReserve{os.DirFS(l.dir)}); err != nil {
			l.t.Error(err)
		}
	}
	if l.steps == -1 || l.survivor != "" {
		return errStruck
	}
	return nil
}

type withoutReserve struct{ fs.FS }

func (w withoutReserve) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(w.FS, name)
	return slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "reserve" }), err
}

// around makes a step before a call, and one after it.
func (l *life) around(call func() error) error {
	if err := l.step(); err != nil {
		return err
	}
	return errors.Join(call(), l.step())
}

func (l *life) Open(ctx context.Context) (proxy.Batch, error) {
	b, err := l.export.Open(ctx)
	named, _ := b.(proxy.NamedBatch)
	return steppedBatch{named, l}, err
}

type steppedBatch struct {
	proxy.NamedBatch
	*life
}

func (b steppedBatch) Add(m *message.Message) error {
	if string(m.Data) == poison {
		return &proxy.Refused{Reason: poison}
	}
	return b.NamedBatch.Add(m)
}

func (b steppedBatch) Commit() error { return b.around(b.NamedBatch.Commit) }

func (l *life) Intend(name []byte, leases []proxy.Lease, divisible bool) (proxy.Intent, error) {
	if err := l.step(); err != nil {
		return nil, err
	}
	return l.Intents.Intend(name, leases, divisible)
}

// ForwardOnce excludes a power cut, since a copy of the folder made meanwhile would not be of one moment.
func (l *life) ForwardOnce(topic string, letters []message.Message, leases []proxy.Lease) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.Intents.ForwardOnce(topic, letters, leases)
}

// run delivers until the backlog is empty or the power is cut, and reports whether the fault struck.
func (l *life) run(open func() (export, error), withIntents bool) (letters uint64, struck bool) {
	t := l.t
	b, err := broker.Open(l.dir, broker.Options{})
	check(t, err)
	defer func() { check(t, b.Close()) }()
	l.Subscription, err = b.Subscription(exporter)
	check(t, err)
	l.export, err = open()
	check(t, err)
	defer l.Close()

	opts := proxy.Options{Subscription: exporter, Outstanding: proxy.Limits{Messages: 3}, DeadLetterTopic: deadTopic, MaxAttempts: 1}
	if withIntents {
		opts.Intents = l
	}
	p := proxy.Start(embedded.New(b, l.Subscription, 3), l, opts)
	alive := func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.survivor == ""
	}
	for deadline := time.Now().Add(time.Minute); alive() && l.Subscription.Stats().Backlog > 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("stuck: %+v", p.Status())
		}
		for _, intent := range l.Subscription.Doubts() {
			var landed int
			if l.around(func() (err error) {
				landed, err = proxy.Settle(t.Context(), l.export, intent.Name, nil, intent.Each)
				return err
			}) == nil {
				intent.End(landed)
			}
		}
	}
	p.Drain(t.Context())
	_ = l.step() // the acks may not be durable yet
	box, err := b.Subscription(letterBox)
	check(t, err)
	return box.Stats().Backlog, l.steps < 0
}

// backlogFolder returns a data folder with six messages to export and one that is refused, and the six.
func backlogFolder(t *testing.T) (dir string, want []string) {
	dir = t.TempDir()
	b, err := broker.Open(dir, broker.Options{})
	check(t, err)
	for name, topic := range map[string]string{exporter: eventsTopic, letterBox: deadTopic} {
		check(t, b.CreateTopic(&pubsubpb.Topic{Name: topic}))
		_, err := b.CreateSubscription(&pubsubpb.Subscription{Name: name, Topic: topic, EnableMessageOrdering: true, MessageRetentionDuration: durationpb.New(time.Hour)}, broker.FromAPI)
		check(t, err)
	}
	messages := []message.Message{{Data: []byte(poison)}}
	for n := range 6 {
		want = append(want, fmt.Sprintf(`{"n":%d}`, n))
		messages = append(messages, message.Message{Data: []byte(want[n]), OrderingKey: []string{"", "key"}[n%2]})
	}
	_, err = b.Publish(eventsTopic, messages)
	check(t, errors.Join(err, b.Close()))
	return dir, want
}

// firstRepeat strikes at every step, and after a power cut again at each first step of the recovery.
func firstRepeat(t *testing.T, newSite site, withIntents bool) error {
	start, want := backlogFolder(t)
	history := func(cutPower bool, strikes ...int) (struck bool, err error) {
		open, records := newSite(t)
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS(start)))
		var letters uint64
		for i := 0; dir != ""; i++ {
			l := &life{t: t, dir: dir, cutPower: cutPower, steps: append(strikes, 1<<30)[i]}
			var hit bool
			letters, hit = l.run(open, withIntents)
			dir, struck = l.survivor, struck || hit
		}
		if got := slices.Sorted(slices.Values(records())); !slices.Equal(got, want) || letters != 1 {
			return struck, fmt.Errorf("with power cut %v at steps %v: %d dead letters, and the records %v", cutPower, strikes, letters, got)
		}
		return struck, nil
	}
	for step := 0; ; step++ {
		struck, err := history(false, step)
		for _, again := range []int{0, 1, 1 << 30} {
			_, cutErr := history(true, step, again)
			err = errors.Join(err, cutErr)
		}
		if err != nil || !struck {
			t.Logf("%d steps", step)
			return err
		}
	}
}

func TestEveryMessageIsExportedOnceWhereverAFaultStrikes(t *testing.T) {
	googletest.Start(t)
	for name, newSite := range sites {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t, firstRepeat(t, newSite, true))
			if firstRepeat(t, newSite, false) == nil {
				t.Error("nothing was repeated without intents either")
			}
		})
	}
}
