package main

import (
	"bytes"
	"encoding/json/v2"
	"errors"

	"cloud.google.com/go/pubsub/v2"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
)

var formats = map[string]func([]*pubsub.Message) ([]byte, error){
	"": func(messages []*pubsub.Message) ([]byte, error) { return lines(messages), nil },
	"zstd": func(messages []*pubsub.Message) ([]byte, error) {
		return zstdEncoder.EncodeAll(lines(messages), nil), nil
	},
	"gzip":    gzipped,
	"parquet": asParquet,
}

var zstdEncoder, _ = zstd.NewWriter(nil) // it fails only on bad options

func lines(messages []*pubsub.Message) []byte {
	size := len(messages)
	for _, m := range messages {
		size += len(m.Data)
	}
	text := make([]byte, 0, size)
	for _, m := range messages {
		text = append(append(text, m.Data...), '\n')
	}
	return text
}

func gzipped(messages []*pubsub.Message) ([]byte, error) {
	var file bytes.Buffer
	w := gzip.NewWriter(&file)
	_, err := w.Write(lines(messages))
	err = errors.Join(err, w.Close())
	return file.Bytes(), err
}

type order struct {
	ID       string   `json:"id" parquet:"id"`
	Customer string   `json:"customer" parquet:"customer"`
	Quantity int64    `json:"quantity" parquet:"quantity"`
	Total    float64  `json:"total" parquet:"total"`
	Paid     bool     `json:"paid" parquet:"paid"`
	Tags     []string `json:"tags" parquet:"tags,list"`
	Address  struct {
		Street string `json:"street" parquet:"street"`
		City   string `json:"city" parquet:"city"`
		Zip    string `json:"zip" parquet:"zip"`
	} `json:"address" parquet:"address"`
	Note string `json:"note" parquet:"note"`
}

func asParquet(messages []*pubsub.Message) ([]byte, error) {
	orders := make([]order, len(messages))
	for i, m := range messages {
		if err := json.Unmarshal(m.Data, &orders[i]); err != nil {
			return nil, err
		}
	}
	var file bytes.Buffer
	err := parquet.Write(&file, orders, parquet.Compression(&parquet.Zstd))
	return file.Bytes(), err
}
