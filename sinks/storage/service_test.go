package storage

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/internal/standin/googletest"
	"github.com/sidepost/sidepost/internal/standin/storagetest"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/sinktest"
	"github.com/sidepost/sidepost/sinks/topicschema"
)

func TestServiceContract(t *testing.T) {
	sinktest.Suite{
		Working: func(t *testing.T) (proxy.Sink, func() []string) {
			sink, server := newBucket(t, nil)
			return sink, func() []string { return lines(server) }
		},
		Stalled: func(t *testing.T) (proxy.Sink, <-chan struct{}) {
			sink, server := newBucket(t, nil)
			stall, reached, _ := storagetest.Stall()
			server.FailWrites(stall)
			return sink, reached
		},
		Dead: func(t *testing.T) proxy.Sink {
			sink, server := newBucket(t, nil)
			server.FailAll(storagetest.Unavailable)
			return sink
		},
	}.Run(t)
}

func TestReplicasShareAPrefix(t *testing.T) {
	server := newServer(t)
	server.CreateBucket(bucket)
	t.Setenv("STORAGE_EMULATOR_HOST", server.Address()) // the library reads it too
	var wg sync.WaitGroup
	for replica := range 2 {
		config := &pubsubpb.CloudStorageConfig{FilenamePrefix: "day/", FilenameSuffix: ".txt"}
		sink := newSink(t, Options{Config: config, EmulatorHost: "http://" + server.Address()})
		wg.Go(func() {
			for n := range 10 {
				if err := sinktest.Send(t.Context(), sink, sinktest.Message(10*replica+n)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	objects := server.Objects(bucket)
	if distinct := slices.Compact(slices.Sorted(slices.Values(lines(server)))); len(objects) != 20 || len(distinct) != 20 {
		t.Fatalf("%d objects hold %d messages, want 20 of each", len(objects), len(distinct))
	}
	if o := objects[0]; !strings.HasPrefix(o.Name, "day/") || !strings.HasSuffix(o.Name, ".txt") || !strings.HasPrefix(o.ContentType, "text/plain") {
		t.Errorf("an object is named %q and of type %q", o.Name, o.ContentType)
	}
}

func TestRetriesLeaveOneObject(t *testing.T) {
	stall, _, _ := storagetest.Stall()
	for name, c := range map[string]struct {
		size, writes int
		faults       []storagetest.Fault
	}{
		"503, a lost reply, then 412": {1024, 3, []storagetest.Fault{storagetest.Unavailable, storagetest.LoseReply}},
		"no reply":                    {1024, 2, []storagetest.Fault{stall}},
		"exactly one chunk":           {chunkSize, 2, nil},
		"every chunk fails once": {2*chunkSize + 1024, 6, []storagetest.Fault{
			storagetest.Unavailable, storagetest.Pass, storagetest.LoseReply, storagetest.Pass, storagetest.LoseReply,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			sink, server := newBucket(t, nil)
			if name == "no reply" {
				sink.destination.(*service).timeout = time.Second
			}
			server.FailWrites(c.faults...)
			messages, file := filler(c.size)
			if err := sinktest.Send(t.Context(), sink, messages...); err != nil {
				t.Fatal(err)
			}
			wantOneObject(t, server, file)
			if got := server.Writes(); got != c.writes {
				t.Errorf("%d writes, want %d", got, c.writes)
			}
		})
	}
}

func TestFailedUploadIsAnOutage(t *testing.T) {
	for name, c := range map[string]struct {
		size   int
		faults []storagetest.Fault
	}{
		"damaged on the way":  {1024, []storagetest.Fault{storagetest.Corrupt(strings.Repeat("0", 100), strings.Repeat("1", 100))}},
		"name already taken":  {1024, []storagetest.Fault{storagetest.Status(http.StatusPreconditionFailed, "exists")}},
		"retries run out":     {1024, slices.Repeat([]storagetest.Fault{storagetest.Unavailable}, maxAttempts)},
		"broken while filled": {4 * chunkSize, slices.Repeat([]storagetest.Fault{storagetest.LoseReply}, maxAttempts)},
	} {
		t.Run(name, func(t *testing.T) {
			sink, server := newBucket(t, nil)
			server.FailWrites(c.faults...)
			messages, _ := filler(c.size)
			err := sinktest.Send(t.Context(), sink, messages...)
			sinktest.WantOutage(t, err)
			if strings.Contains(err.Error(), "upload_id") {
				t.Errorf("the error gives away the session: %v", err)
			}
			if objects := server.Objects(bucket); len(objects) > 0 {
				t.Errorf("the bucket has %s", objects[0].Name)
			}
		})
	}
}

func TestStatesShowEarlyAndClear(t *testing.T) {
	for name, c := range map[string]struct {
		fault  storagetest.Fault
		state  proxy.State
		remedy string
	}{
		"missing bucket": {nil, proxy.StateNotFound, "buckets create gs://orders"},
		"denied":         {storagetest.Denied, proxy.StatePermissionDenied, "roles/storage.objectCreator"},
		"Requester Pays": {storagetest.RequesterPays, proxy.StatePermissionDenied, "--no-requester-pays"},
	} {
		t.Run(name, func(t *testing.T) {
			server := newServer(t)
			sink := newSink(t, Options{EmulatorHost: server.Address()})
			server.FailAll(c.fault)
			wantState(t, sink.Check(t.Context()), c.state, c.remedy)
			_, err := sink.Open(t.Context())
			wantState(t, err, c.state, c.remedy)

			server.FailAll(nil)
			server.CreateBucket(bucket)
			if err := errors.Join(sink.Check(t.Context()), sinktest.Send(t.Context(), sink, sinktest.Message(1))); err != nil {
				t.Fatal(err)
			}
			wantOneObject(t, server, []byte("{\"n\":1}\n"))

			if c.fault != nil {
				server.FailWrites(c.fault)
				wantState(t, sinktest.Send(t.Context(), sink, sinktest.Message(2)), c.state, c.remedy)
			}
		})
	}
}

func TestSchemaMismatchShowsInCheck(t *testing.T) {
	config := &pubsubpb.CloudStorageConfig{OutputFormat: &pubsubpb.CloudStorageConfig_AvroConfig_{
		AvroConfig: &pubsubpb.CloudStorageConfig_AvroConfig{UseTopicSchema: true, WriteMetadata: true},
	}}
	schemas := topicschema.New(topicschema.Options{Local: &pubsubpb.Schema{
		Type:       pubsubpb.Schema_AVRO,
		Definition: `{"type":"record","name":"Order","fields":[{"name":"message_id","type":"string"}]}`,
	}})
	sink := newSink(t, Options{Config: config, Schemas: schemas, Dir: t.TempDir()})
	wantState(t, sink.Check(t.Context()), proxy.StateSchemaMismatch, "message_id")
}

func TestCredentials(t *testing.T) {
	const other = "writer@test-project.iam.gserviceaccount.com"
	for account, actor := range map[string]string{"": googletest.Account, other: other, googletest.DeniedAccount: ""} {
		t.Run(account, func(t *testing.T) {
			sink, server := newBucket(t, &pubsubpb.CloudStorageConfig{ServiceAccountEmail: account})
			sink.destination.(*service).anonymous = false
			server.FailAll(func(w http.ResponseWriter, r *http.Request, service http.Handler) {
				if got := r.Header.Get("Authorization"); got != "Bearer "+googletest.AccessToken(actor) || !strings.HasPrefix(r.URL.Path, "/upload/") {
					t.Errorf("%s %s with %q, want an upload as %s", r.Method, r.URL.Path, got, actor)
				}
				service.ServeHTTP(w, r)
			})
			if err := sinktest.Send(t.Context(), sink, sinktest.Message(1)); actor == "" {
				wantState(t, err, proxy.StatePermissionDenied, "serviceAccountTokenCreator")
			} else if err != nil {
				t.Error(err)
			}
		})
	}
}

func TestByteLimitCountsTheFile(t *testing.T) {
	sink, server := newBucket(t, &pubsubpb.CloudStorageConfig{MaxBytes: 1000})
	b := newBatch(t.Context(), sink, "")
	m := &message.Message{Data: []byte("123456789")}
	for range 100 {
		if err := b.Add(m); err != nil {
			t.Fatal(err)
		}
	}
	if full, err := b.Full(), b.Add(m); !full || !errors.Is(err, proxy.ErrFull) {
		t.Fatalf("at the limit, Full is %t and Add gives %v", full, err)
	}
	if err := b.Commit(); err != nil {
		t.Fatal(err)
	}
	wantOneObject(t, server, []byte(strings.Repeat("123456789\n", 100)))
}

func TestEmptyBatchAndPreviewWriteNothing(t *testing.T) {
	sink, server := newBucket(t, &pubsubpb.CloudStorageConfig{FilenamePrefix: "day/"})
	preview, err := sink.Preview(t.Context(), sinktest.Message(1))
	if err != nil || !strings.HasPrefix(preview, "gs://orders/day/") || !strings.Contains(preview, `{"n":1}`) {
		t.Errorf("Preview gives %q, %v", preview, err)
	}
	if err := sinktest.Send(t.Context(), sink); err != nil || len(server.Objects(bucket)) > 0 {
		t.Errorf("an empty batch gives %v and %d objects", err, len(server.Objects(bucket)))
	}
}

func TestFillingOverlapsTheUploadUntilClose(t *testing.T) {
	sink, server := newBucket(t, nil)
	stall, reached, _ := storagetest.Stall()
	server.FailWrites(stall)
	b := newBatch(t.Context(), sink, "")
	messages, _ := filler(2 * chunkSize)
	for _, m := range messages {
		if err := b.Add(m); err != nil {
			t.Fatal(err)
		}
	}
	<-reached
	sink.Close()
	if err := b.Commit(); !errors.Is(err, context.Canceled) || len(server.Objects(bucket)) > 0 {
		t.Errorf("after Close, Commit gives %v and %d objects", err, len(server.Objects(bucket)))
	}
}

// BenchmarkText uploads 1 KiB messages to a server that discards them.
func BenchmarkText(b *testing.B) {
	googletest.Start(b)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Location", "http://"+r.Host+"/session")
		if strings.HasSuffix(r.Header.Get("Content-Range"), "/*") {
			w.Header().Set("X-Http-Status-Code-Override", "308")
		}
		_, _ = io.WriteString(w, "{}")
	}))
	defer server.Close()
	m := &message.Message{Data: make([]byte, 1024)}
	for name, maxBytes := range map[string]int64{"5MB": 5e6, "2GB": 2e9} {
		b.Run(name, func(b *testing.B) {
			sink := newSink(b, Options{Config: &pubsubpb.CloudStorageConfig{MaxBytes: maxBytes}, EmulatorHost: server.URL})
			b.ReportAllocs()
			file := newBatch(b.Context(), sink, "")
			for b.Loop() {
				err := file.Add(m)
				if file.Full() {
					err = file.Commit()
					file = newBatch(b.Context(), sink, "")
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
