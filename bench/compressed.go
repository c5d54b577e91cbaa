package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
)

// prose is words of English's lengths and frequencies, far more than a codec remembers.
var prose = sync.OnceValue(func() (text []byte) {
	random := rand.New(rand.NewPCG(1, 1))
	words := make([][]byte, 10_000)
	for i := range words {
		for range 2 + random.IntN(7) {
			words[i] = append(words[i], "etaoinshrdlucmfw"[random.IntN(16)])
		}
	}
	for pick := rand.NewZipf(random, 1.1, 2, uint64(len(words)-1)); len(text) < 4*maxSize; {
		text = append(append(text, words[pick.Uint64()]...), ' ')
	}
	return text
})

// variedNote is the note of message n in a varied backlog.
func variedNote(n, size int) []byte { return prose()[n*size%(len(prose())-size):][:size] }

// readVaried checks what every form of file has in common.
func readVaried(l *ledger, id, note []byte) {
	n, ok := readNumber(id)
	l.record(n, ok && bytes.Equal(note, variedNote(n, l.noteSize())))
}

func readLines(text []byte, l *ledger) {
	for line := range bytes.Lines(text) {
		line = bytes.TrimSuffix(line, []byte("\n"))
		readVaried(l, line[len(orderHead):], line[max(len(line)-len(orderTail)-l.noteSize(), 0):len(line)-len(orderTail)])
	}
}

func readGzip(object []byte, l *ledger) error {
	r, err := gzip.NewReader(bytes.NewReader(object))
	if err != nil {
		return err
	}
	text := objects.Get().(*bytes.Buffer)
	defer objects.Put(text)
	defer text.Reset()
	_, err = text.ReadFrom(r)
	readLines(text.Bytes(), l)
	return err
}

var zstdDecoder, _ = zstd.NewReader(nil) // it fails only on bad options

func readZstd(object []byte, l *ledger) error {
	text, err := zstdDecoder.DecodeAll(object, nil)
	readLines(text, l)
	return err
}

func readParquet(object []byte, l *ledger) error {
	type order struct {
		ID   []byte `parquet:"id,optional"`
		Note []byte `parquet:"note,optional"`
	}
	orders, err := parquet.Read[order](bytes.NewReader(object), int64(len(object)))
	for _, o := range orders {
		readVaried(l, o.ID, o.Note)
	}
	return err
}

func compressedJob(codec string) func(site) job {
	return func(s site) job {
		j := textJob(s)
		j.sidepostEnv = append(j.sidepostEnv, "SIDEPOST_CLOUD_STORAGE_COMPRESSION="+codec)
		j.env = append(j.env, "FORWARDER_FORMAT="+codec)
		return j
	}
}

const bentoParquet = `parquet_encode:
            default_compression: zstd
            schema:
              - {name: id, type: UTF8}
              - {name: customer, type: UTF8, optional: true}
              - {name: quantity, type: INT64}
              - {name: total, type: DOUBLE}
              - {name: paid, type: BOOLEAN}
              - {name: tags, type: UTF8, repeated: true}
              - {name: address, type: STRUCT, optional: true, fields: [{name: street, type: UTF8}, {name: city, type: UTF8}, {name: zip, type: UTF8}]}
              - {name: note, type: UTF8}`

func parquetJob(s site) job {
	j := textJob(s)
	j.files = map[string]string{"columns.json": fmt.Sprintf(orderColumns, "INTEGER", "FLOAT", "BOOLEAN", "RECORD")}
	j.sidepostEnv = append(j.sidepostEnv, "SIDEPOST_CLOUD_STORAGE_OUTPUT_FORMAT=parquet", "SIDEPOST_CLOUD_STORAGE_COLUMNS_FILE=columns.json")
	j.env = append(j.env, "FORWARDER_FORMAT=parquet")
	j.bentoOutput = strings.Replace(j.bentoOutput, "archive: {format: lines}", bentoParquet, 1)
	return j
}
