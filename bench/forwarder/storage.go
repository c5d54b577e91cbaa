package main

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2"
	"cloud.google.com/go/storage"
)

const (
	fileMessages = 5000
	filePeriod   = time.Minute
)

// cloudStorage writes files to a bucket, each in one request.
func cloudStorage(ctx context.Context, subscriber *pubsub.Subscriber, bucket string) error {
	client, err := storage.NewClient(ctx)
	if err != nil {
		return err
	}
	defer client.Close()

	messages := make(chan *pubsub.Message, fileMessages)
	var uploading sync.WaitGroup
	defer uploading.Wait()
	defer close(messages)
	uploading.Go(func() {
		for batch := range batches(messages, batchSize(fileMessages), filePeriod) {
			uploading.Go(func() {
				err := upload(ctx, client.Bucket(bucket).Object(rand.Text()), batch)
				settle(batch, err)
			})
		}
	})
	subscriber.ReceiveSettings.MaxOutstandingMessages = exportOutstanding
	return subscriber.Receive(ctx, func(_ context.Context, m *pubsub.Message) { messages <- m })
}

func upload(ctx context.Context, object *storage.ObjectHandle, messages []*pubsub.Message) error {
	content, err := formats[os.Getenv("FORWARDER_FORMAT")](messages)
	if err != nil {
		return err
	}
	w := object.NewWriter(ctx)
	w.ChunkSize, w.ContentType = 0, "application/octet-stream"
	_, err = w.Write(content)
	return errors.Join(err, w.Close())
}
