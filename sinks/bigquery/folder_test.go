package bigquery

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/sinktest"
)

func startFolder(t *testing.T) (*Sink, *folder) {
	sink := newSink(t, Options{Dir: t.TempDir()})
	d := sink.destination.(*folder)
	save(t, d.schemaPath, "\ufeff[\r\n"+`{"name":"n","type":"INTEGER"}`+"\r\n]")
	return sink, d
}

func save(t *testing.T, path, text string) { must(t, os.WriteFile(path, []byte(text), 0o600)) }

func read(t *testing.T, d *folder) string {
	text, err := os.ReadFile(filepath.Join(d.dir, tableName+".jsonl"))
	must(t, err)
	return string(text)
}

func TestFolderContract(t *testing.T) {
	sinktest.Suite{
		Working: func(t *testing.T) (proxy.Sink, func() []string) {
			sink, d := startFolder(t)
			return sink, func() []string { return strings.Fields(read(t, d)) }
		},
		Dead: func(t *testing.T) proxy.Sink {
			sink, d := startFolder(t)
			must(t, os.Mkdir(d.rowsPath, 0o700))
			return sink
		},
	}.Run(t)
}

func TestFolderFollowsItsSchemaFile(t *testing.T) {
	sink, d := startFolder(t)
	_ = wantRefused(t, send(t, sink, `{"n":1,"extra":true}`), "extra")
	must(t, os.Remove(d.schemaPath))
	wantState(t, send(t, sink, `{"n":1}`), proxy.StateNotFound, "p.d.t.schema.json")
	save(t, d.schemaPath, `[{"name":`)
	wantState(t, sink.Check(t.Context()), proxy.StateSchemaMismatch, "p.d.t.schema.json")
	save(t, d.schemaPath, `[{"name":"n","type":"INTEGER"},{"name":"extra","type":"BOOLEAN"}]`)
	must(t, send(t, sink, `{"n":1,"extra":true}`))
	if got, want := read(t, d), `{"n":1,"extra":true}`+"\n"; got != want {
		t.Errorf("the file has %q, want %q", got, want)
	}
}

func TestFolderMendsItsLastLine(t *testing.T) {
	const line = `{"n":1}` + "\n"
	for before, kept := range map[string]string{
		line:                                     line,
		`{"n":1}`:                                line,
		`{"n":1`:                                 "",
		line + `{"n":`:                           line,
		line + `{"` + strings.Repeat("n", 10000): line,
	} {
		sink, d := startFolder(t)
		save(t, d.rowsPath, before)
		must(t, send(t, sink, `{"n":2}`))
		if got, want := read(t, d), kept+`{"n":2}`+"\n"; got != want {
			t.Errorf("after %.20q the file has %.40q, want %q", before, got, want)
		}
	}
}

func TestSubscriptionsShareAFile(t *testing.T) {
	_, d := startFolder(t)
	var want []string
	var wg sync.WaitGroup
	for i := range 4 {
		sink := newSink(t, Options{Dir: d.dir})
		data := fmt.Sprintf(`{"n":%d}`, i)
		want = append(want, slices.Repeat([]string{data}, 10)...)
		wg.Go(func() {
			for range 10 {
				if err := send(t, sink, data); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if got := slices.Sorted(strings.FieldsSeq(read(t, d))); !slices.Equal(got, want) {
		t.Errorf("the file has %q, want %q", got, want)
	}
}

func TestPreviewWritesNothing(t *testing.T) {
	sink, d := startFolder(t)
	if got, err := sink.Preview(t.Context(), sinktest.Message(7)); got != `{"n":7}` || err != nil {
		t.Errorf("Preview = %q, %v", got, err)
	}
	if entries, err := os.ReadDir(d.dir); len(entries) != 1 {
		t.Errorf("the folder has %v (%v), want only the schema", entries, err)
	}
}

func TestTableNameCannotLeaveTheFolder(t *testing.T) {
	for _, name := range []string{"../p.d.t", `..\p.d.t`, "/p.d.t", "p.d.t/../x", "d.t", ""} {
		if _, err := New(Options{Dir: t.TempDir(), Config: &pubsubpb.BigQueryConfig{Table: name}}); err == nil {
			t.Errorf("table %q was accepted", name)
		}
	}
}
