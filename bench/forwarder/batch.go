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

// setting returns a variable's number, or else the usual one.
func setting(name string, usual int) int {
	if n, err := strconv.Atoi(os.Getenv(name)); err == nil && n > 0 {
		return n
	}
	return usual
}

// batchSize is smaller for large messages.
func batchSize(usual int) int { return setting("FORWARDER_BATCH", usual) }

// streams is how many it opens to Pub/Sub, and to BigQuery. The clients' default is 1.
var streams = setting("FORWARDER_STREAMS", 1)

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
