package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/internal/standin/storagetest"
)

const bucketName = "archive"

// A bucket is the one bucket of a stand-in for Cloud Storage.
type bucket struct {
	*storagetest.Server
	t *testing.T
}

func newBucket(t *testing.T) bucket {
	b := bucket{storagetest.Start(t), t}
	b.CreateBucket(bucketName)
	return b
}

func (b bucket) variables(more ...string) []string {
	return append(more, "SIDEPOST_CLOUD_STORAGE_BUCKET="+bucketName, "STORAGE_EMULATOR_HOST="+b.Address())
}

// files returns the lines of each text file.
func (b bucket) files() [][]string {
	var files [][]string
	for _, object := range b.Objects(bucketName) {
		files = append(files, strings.Split(strings.TrimSuffix(string(object.Content), "\n"), "\n"))
	}
	return files
}

func (b bucket) awaitFiles(n int) [][]string {
	b.t.Helper()
	eventually(b.t, "the files", func() bool { return len(b.Objects(bucketName)) >= n })
	return b.files()
}

func (b bucket) wantLines(want []string) {
	b.t.Helper()
	got := slices.Sorted(slices.Values(slices.Concat(b.files()...)))
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		b.t.Errorf("the files have %d lines, not the %d published: %.20q", len(got), len(want), got[:min(len(got), 10)])
	}
}

// awaitWritten waits, given logIDs, until n messages are in a file.
func (p *process) awaitWritten(n int) {
	p.t.Helper()
	eventually(p.t, "the messages to be written", func() bool { return strings.Count(p.log.String(), "written to an open file") >= n })
}

func TestTextFileKeepsTheBytes(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	start(t, b.variables("SIDEPOST_MAX_OUTSTANDING_MESSAGES=2", "SIDEPOST_CLOUD_STORAGE_FILE_PREFIX=logs/")...).client().publish("a", "b\nc")
	b.awaitFiles(1)
	if o := b.Objects(bucketName)[0]; string(o.Content) != "a\nb\nc\n" || !strings.HasPrefix(o.Name, "logs/2") || !strings.HasPrefix(o.ContentType, "text/plain") {
		t.Errorf("object %s of type %s holds %q", o.Name, o.ContentType, o.Content)
	}
}

func TestFileClosesAtAFlowLimitBelowItsOwn(t *testing.T) {
	t.Parallel()
	onBothSources(t, func(t *testing.T, start starter) {
		b := newBucket(t)
		p, c := start(b.variables(logIDs, "SIDEPOST_CLOUD_STORAGE_MAX_MESSAGES=2000", "SIDEPOST_MAX_OUTSTANDING_MESSAGES=1000", "SIDEPOST_CLOUD_STORAGE_MAX_DURATION=60s")...)
		texts := numbered("m", 2500)
		ids := c.publish(texts...)
		p.awaitWritten(2500)
		if files := b.files(); len(files) != 2 || len(files[0]) != 1000 || len(files[1]) != 1000 {
			t.Errorf("got %d files, want two of 1,000 messages", len(files))
		}
		p.kill() // the open file's messages were not acked, so they come again
		if strings.HasSuffix(t.Name(), "embedded") {
			p.restart()
			p.awaitLog(slices.Max(ids))
			p.stop()
			if got := slices.Compact(slices.Sorted(slices.Values(slices.Concat(b.files()...)))); len(got) != len(texts) {
				t.Errorf("the files have %d different messages, want %d", len(got), len(texts))
			}
		}
	})
}

func TestFileClosesAtItsSizeWithoutAnotherMessage(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	text := strings.Repeat("x", 1000)
	start(t, b.variables("SIDEPOST_CLOUD_STORAGE_MAX_BYTES=1KB")...).client().publish(text)
	b.awaitFiles(1)
	b.wantLines([]string{text})
}

func TestBusyKeyFillsAFileInOrder(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	c := start(t, b.variables(inKeyOrder, "SIDEPOST_CLOUD_STORAGE_MAX_MESSAGES=1500")...).client()
	texts := numbered("m", 1500)
	c.publishMessages(keyed("k", texts...)...)
	if files := b.awaitFiles(1); !slices.Equal(files[0], texts) {
		t.Errorf("the file has %d lines, want all %d in order", len(files[0]), len(texts))
	}
}

func TestMissingBucketSpendsNoAttempts(t *testing.T) {
	t.Parallel()
	b := bucket{storagetest.Start(t), t}
	c := start(t, b.variables(withDeadLetters, "SIDEPOST_MAX_OUTSTANDING_MESSAGES=1")...).client()
	c.publish("waits")
	awaitState := func(want pubsubpb.CloudStorageConfig_State) {
		eventually(t, want.String(), func() bool { return c.describe().GetCloudStorageConfig().GetState() == want })
	}
	awaitState(pubsubpb.CloudStorageConfig_NOT_FOUND)
	b.CreateBucket(bucketName)
	b.awaitFiles(1)
	awaitState(pubsubpb.CloudStorageConfig_ACTIVE)
	b.wantLines([]string{"waits"})
	c.wantEmpty(deadSubscription)
}

func TestSIGTERMFinishesARequestAndAnOpenFile(t *testing.T) {
	t.Parallel()
	b, release := newBucket(t), make(chan struct{})
	app := serve(t, heldUntil(release, accept))
	p := start(t, logIDs, "STORAGE_EMULATOR_HOST="+b.Address(), "SIDEPOST_CONFIG="+writeFile(t, "sidepost.yaml", `subscriptions:
- {name: app, topic: events, pushConfig: {pushEndpoint: "`+app.URL+`"}, delivery: {pushMaxConcurrency: 1}}
- {name: files, topic: events, cloudStorageConfig: {bucket: `+bucketName+`}}`))
	texts := numbered("m", 51)
	p.client().publish(texts...)
	app.await(1)
	p.awaitWritten(len(texts))

	p.signal(syscall.SIGTERM)
	p.awaitDraining()
	close(release)
	p.wantCleanExit()
	b.wantLines(texts)
	if n := len(app.received()); n != 1 {
		t.Errorf("%d requests started, want 1", n)
	}

	p.restart()
	app.awaitTexts(texts...)
	p.stop()
	app.wantExactly(texts...)
	b.wantLines(texts)
}

func TestLocalBucketIsCheckedAndWritten(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	env := []string{"SIDEPOST_CLOUD_STORAGE_DIR=" + dir, "SIDEPOST_CLOUD_STORAGE_BUCKET=" + bucketName, "SIDEPOST_CLOUD_STORAGE_FILE_DATETIME_FORMAT=YYYYMMDD/hhmmss"}
	wantText(t, execute(t, append(env, "SIDEPOST_CLOUD_STORAGE_FILE_SUFFIX=.avro", "SIDEPOST_CLOUD_STORAGE_OUTPUT_FORMAT=avro"), "hello\n", "check", "-").success(t), ".avro", "data")
	execute(t, append(env, "SIDEPOST_CLOUD_STORAGE_FILE_DATETIME_FORMAT=YYYY-MM-DD"), "", "check").wantFault(t, "FILE_DATETIME_FORMAT", "hh")

	p := start(t, append(env, logIDs)...)
	p.client().publish("hello")
	p.awaitWritten(1)
	p.stop()
	names, err := filepath.Glob(filepath.Join(dir, bucketName, "*", "*"))
	if err != nil || len(names) != 1 {
		t.Fatalf("files: %v, %v", names, err)
	}
	if text, err := os.ReadFile(names[0]); string(text) != "hello\n" {
		t.Errorf("the file holds %q, %v", text, err)
	}
}
