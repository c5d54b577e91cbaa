package storage

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/sinktest"
)

// files returns the content of every file under dir, by path.
func files(t *testing.T, dir string) map[string][]byte {
	t.Helper()
	found := map[string][]byte{}
	tree := os.DirFS(dir)
	must(t, fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			found[path], err = fs.ReadFile(tree, path)
		}
		return err
	}))
	return found
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFolderContract(t *testing.T) {
	sinktest.Suite{
		Working: func(t *testing.T) (proxy.Sink, func() []string) {
			dir := filepath.Join(t.TempDir(), "not", "yet")
			return newSink(t, Options{Dir: dir}), func() []string {
				return strings.Fields(string(bytes.Join(slices.Collect(maps.Values(files(t, dir))), nil)))
			}
		},
		Dead: func(t *testing.T) proxy.Sink {
			dir := t.TempDir()
			must(t, os.WriteFile(filepath.Join(dir, bucket), nil, 0o666))
			return newSink(t, Options{Dir: dir})
		},
	}.Run(t)
}

func TestFileAppearsWholeOrNotAtAll(t *testing.T) {
	dir := t.TempDir()
	sink := newSink(t, Options{Dir: dir, Config: &pubsubpb.CloudStorageConfig{FilenamePrefix: "a/b/"}})
	messages, want := filler(3 * chunkSize)
	ctx, cancel := context.WithCancel(t.Context())
	kept, abandoned := newBatch(t.Context(), sink, ""), newBatch(ctx, sink, "")
	for _, m := range messages {
		must(t, errors.Join(kept.Add(m), abandoned.Add(m)))
	}
	if got := files(t, filepath.Join(dir, bucket)); len(got) > 0 {
		t.Errorf("before the commit the bucket has %d files", len(got))
	}
	cancel()
	<-abandoned.stream.done
	must(t, kept.Commit())
	got := files(t, dir)
	for path, content := range got {
		if !strings.HasPrefix(path, "orders/a/b/") || !bytes.Equal(content, want) {
			t.Errorf("%s has %d bytes, want %d under orders/a/b", path, len(content), len(want))
		}
	}
	if len(got) != 1 {
		t.Errorf("%d files, want 1", len(got))
	}
}

func TestNoNameLeavesTheFolder(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	for _, config := range []*pubsubpb.CloudStorageConfig{
		{Bucket: ".."},
		{Bucket: bucket, FilenamePrefix: "../other/"},
		{Bucket: bucket, FilenameSuffix: "/../../x"},
	} {
		if _, err := New(Options{Dir: dir, Config: config}); err == nil {
			t.Errorf("%v is accepted", config)
		}
	}
	must(t, os.Mkdir(filepath.Join(dir, bucket), 0o777))
	must(t, os.Symlink(outside, filepath.Join(dir, bucket, "link")))
	sink := newSink(t, Options{Dir: dir, Config: &pubsubpb.CloudStorageConfig{FilenamePrefix: "link/"}})
	sinktest.WantOutage(t, sinktest.Send(t.Context(), sink, sinktest.Message(1)))
	if n := len(files(t, outside)) + len(files(t, dir)); n > 0 {
		t.Errorf("%d files were left", n)
	}
}

func TestFolderNeverOverwrites(t *testing.T) {
	d := &folder{dir: t.TempDir(), bucket: bucket}
	must(t, d.store(t.Context(), object{name: "x", content: strings.NewReader("first")}))
	err := d.store(t.Context(), object{name: "x", content: strings.NewReader("second")})
	if got := files(t, d.dir); !errors.Is(err, errExists) || len(got) != 1 || string(got["orders/x"]) != "first" {
		t.Errorf("the second write gives %v and leaves %q", err, got)
	}
}

func TestOnlyStaleUnfinishedFilesAreRemoved(t *testing.T) {
	dir := t.TempDir()
	unfinished := filepath.Join(dir, unfinishedDir)
	must(t, os.Mkdir(unfinished, 0o777))
	for name, age := range map[string]time.Duration{"live": 10 * time.Minute, "stale": 2 * staleAge} {
		path := filepath.Join(unfinished, name)
		must(t, errors.Join(os.WriteFile(path, nil, 0o666), os.Chtimes(path, time.Time{}, time.Now().Add(-age))))
	}
	must(t, sinktest.Send(t.Context(), newSink(t, Options{Dir: dir}), sinktest.Message(1)))
	if got := slices.Collect(maps.Keys(files(t, unfinished))); !slices.Equal(got, []string{"live"}) {
		t.Errorf("%q are left, want only the live one", got)
	}
}
