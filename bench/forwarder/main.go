// Command forwarder is the benchmark's baseline: what a team would write for
// itself on Google's Go clients, tuned.
//
//	forwarder SUBSCRIPTION MODE DESTINATION
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"cloud.google.com/go/pubsub/v2"

	"github.com/sidepost/sidepost/rules/resource"
)

// A mode forwards a subscription to a destination until ctx ends.
type mode func(ctx context.Context, subscriber *pubsub.Subscriber, destination string) error

var modes = map[string]mode{"push": push, "bigquery": bigQuery, "storage": cloudStorage}

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	if len(args) != 3 || modes[args[1]] == nil {
		return errors.New("usage: forwarder projects/PROJECT/subscriptions/ID {push URL | bigquery HOST/projects/P/datasets/D/tables/T | storage BUCKET}")
	}
	subscription, forward, destination := args[0], modes[args[1]], args[2]

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := pubsub.NewClient(ctx, resource.Project(subscription))
	if err != nil {
		return fmt.Errorf("connect to Pub/Sub: %w", err)
	}
	subscriber := client.Subscriber(subscription)
	subscriber.ReceiveSettings.NumGoroutines = streams
	return errors.Join(forward(ctx, subscriber, destination), client.Close())
}
