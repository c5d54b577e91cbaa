package main

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"mime"
	"mime/multipart"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sidepost/sidepost/avro"
)

const bucketName = "orders"

// fileMessages is how many messages of a size fill a file.
func fileMessages(size int) int { return max(1, min(5000, 5<<20/size)) }

// limitedByBytes reports whether a file has fewer messages than Pub/Sub's least limit.
func limitedByBytes(size int) bool { return fileMessages(size) < 1000 }

// bucket takes Cloud Storage's single-request and resumable uploads. It reads
// an object once it is whole, and keeps nothing.
type bucket struct {
	ledger   *ledger
	read     func(object []byte, l *ledger) error
	lastID   atomic.Int64
	sessions sync.Map // the *bytes.Buffer of each resumable upload, by its path
}

var objects = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func serveBucket(read func([]byte, *ledger) error) func(net.Listener, *ledger) error {
	return func(listener net.Listener, l *ledger) error {
		server := http.Server{Handler: &bucket{ledger: l, read: read}}
		defer server.Close()
		return server.Serve(listener)
	}
}

func (b *bucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.ledger.limits.delay(storageRequestDelay)
	r.Body = io.NopCloser(io.TeeReader(r.Body, &pipe{limits: b.ledger.limits, rate: uploadRate}))
	var err error
	switch session, resumed := b.sessions.Load(r.URL.Path); {
	case r.Method == http.MethodDelete:
		b.sessions.Delete(r.URL.Path)
	case resumed:
		err = b.takeChunk(w, r, session.(*bytes.Buffer))
	case r.URL.Query().Get("uploadType") == "resumable":
		path := fmt.Sprint("/sessions/", b.lastID.Add(1))
		b.sessions.Store(path, objects.Get())
		w.Header().Set("Location", "http://"+r.Host+path)
	case r.URL.Query().Get("uploadType") == "multipart":
		err = b.takeWhole(w, r)
	default:
		http.NotFound(w, r)
	}
	if err != nil {
		b.ledger.end(fmt.Errorf("take an upload: %w", err))
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}

func (b *bucket) takeWhole(w http.ResponseWriter, r *http.Request) error {
	_, params, err := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if err != nil {
		return err
	}
	parts := multipart.NewReader(r.Body, params["boundary"])
	var media io.Reader
	for range 2 { // the first part describes the object
		if media, err = parts.NextRawPart(); err != nil {
			return err
		}
	}
	object := objects.Get().(*bytes.Buffer)
	if _, err := object.ReadFrom(media); err != nil {
		return err
	}
	return b.finalize(w, object)
}

func (b *bucket) takeChunk(w http.ResponseWriter, r *http.Request, object *bytes.Buffer) error {
	if _, err := object.ReadFrom(r.Body); err != nil {
		return err
	}
	if strings.HasSuffix(r.Header.Get("Content-Range"), "/*") { // more is to come
		w.Header().Set("X-Http-Status-Code-Override", "308")
		w.Header().Set("Range", fmt.Sprint("bytes=0-", object.Len()-1))
		return nil
	}
	b.sessions.Delete(r.URL.Path)
	return b.finalize(w, object)
}

func (b *bucket) finalize(w http.ResponseWriter, object *bytes.Buffer) error {
	defer objects.Put(object)
	defer object.Reset()
	if err := b.read(object.Bytes(), b.ledger); err != nil {
		return err
	}
	sum := binary.BigEndian.AppendUint32(nil, crc32.Checksum(object.Bytes(), crc32.MakeTable(crc32.Castagnoli)))
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"bucket":%q,"size":"%d","crc32c":%q}`, bucketName, object.Len(), base64.StdEncoding.EncodeToString(sum))
	return nil
}

func readText(object []byte, l *ledger) error {
	for line := range bytes.Lines(object) {
		l.arrive(bytes.TrimSuffix(line, []byte("\n")))
	}
	return nil
}

// readAvro reads an uncompressed container file of messages with metadata.
func readAvro(object []byte, l *ledger) error {
	const magic, markerSize = "Obj\x01", 16
	r := avro.NewReader(object)
	if string(r.Fixed(len(magic))) != magic {
		return errors.New("not an Avro file")
	}
	textMap := &avro.Type{Kind: avro.Map, Elem: &avro.Type{Kind: avro.Bytes}}
	r.Skip(textMap)
	for r.Fixed(markerSize); r.Len() > 0 && r.Err() == nil; r.Fixed(markerSize) {
		count := r.Long()
		r.Long() // the block's size
		for ; count > 0 && r.Err() == nil; count-- {
			r.Bytes()       // subscription_name
			r.Bytes()       // message_id
			r.Long()        // publish_time
			r.Skip(textMap) // attributes
			l.arrive(r.Bytes())
		}
	}
	return r.Err()
}

const bentoStorage = `
output:
  gcp_cloud_storage:
    bucket: %s
    path: ${! uuid_v4() }
    chunk_size: 0
    timeout: 30s
    batching:
      count: %d
      period: 60s
      processors:
        - archive: {format: lines}
`

func textJob(s site) job {
	messages := fileMessages(s.size)
	limit := "SIDEPOST_CLOUD_STORAGE_MAX_MESSAGES=" + strconv.Itoa(messages)
	if limitedByBytes(s.size) {
		limit = "SIDEPOST_CLOUD_STORAGE_MAX_BYTES=" + strconv.Itoa(messages*(s.size+1))
	}
	return job{
		env:              []string{"STORAGE_EMULATOR_HOST=" + s.address, "FORWARDER_BATCH=" + strconv.Itoa(messages)},
		sidepostEnv:      []string{"SIDEPOST_CLOUD_STORAGE_BUCKET=" + bucketName, limit},
		forwarderArgs:    []string{"storage", bucketName},
		bentoOutstanding: 20_000,
		bentoOutput:      fmt.Sprintf(bentoStorage, bucketName, messages),
	}
}

func avroJob(s site) job {
	text := textJob(s)
	return job{
		env:         text.env,
		sidepostEnv: append(text.sidepostEnv, "SIDEPOST_CLOUD_STORAGE_OUTPUT_FORMAT=avro", "SIDEPOST_CLOUD_STORAGE_WRITE_METADATA=true"),
	}
}
