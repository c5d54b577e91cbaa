package main

import (
	"iter"
	"log"
	"os"
	"strconv"
	"time"

	"cloud.google.com/go/pubsub/v2"
)

const exportOutstanding = 20_000

// batchSize returns FORWARDER_BATCH, which large messages need, or else the usual size.
func batchSize(usual int) int {
	if size, err := strconv.Atoi(os.Getenv("FORWARDER_BATCH")); err == nil && size > 0 {
		return size
	}
	return usual
}

// batches groups items until their channel closes. A batch ends at size items,
// or period after its first.
func batches[T any](items <-chan T, size int, period time.Duration) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for first := range items {
			batch := append(make([]T, 0, size), first)
			for due, more := time.After(period), true; more && len(batch) < size; {
				var next T
				select {
				case next, more = <-items:
					if more {
						batch = append(batch, next)
					}
				case <-due:
					more = false
				}
			}
			if !yield(batch) {
				return
			}
		}
	}
}

// settle acks messages, or nacks them if writing them failed.
func settle(messages []*pubsub.Message, err error) {
	reply := (*pubsub.Message).Ack
	if err != nil {
		log.Printf("write %d messages: %v", len(messages), err)
		reply = (*pubsub.Message).Nack
	}
	for _, m := range messages {
		reply(m)
	}
}
