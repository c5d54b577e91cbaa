// Package demo runs the real product on sample orders and shows what reached
// each destination.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/internal/logging"
	"github.com/sidepost/sidepost/sidecar"
)

const (
	topic   = "projects/demo/topics/orders"
	timeout = 30 * time.Second
)

var orders = []string{
	`{"id":1001,"item":"kettle","quantity":1,"total":34.50}`,
	`{"id":1002,"item":"teapot","quantity":2,"total":51.00}`,
	`{"id":1003,"item":"mug","quantity":6,"total":47.94}`,
	`{"id":1004,"item":"spoon","quantity":"a dozen","total":9.60}`,
}

// badOrder is the one that fits no table.
const badOrder = 3

// A declaration is one subscription to the orders.
type declaration interface {
	// subscription returns its entry in the settings file, on one line.
	subscription() string
	// variables returns the settings that the file cannot hold.
	variables() []string
}

// A destination is one place that the orders go.
type destination interface {
	declaration
	// show waits for the orders and describes what arrived. It fails if
	// one is altered, or is still missing when ctx ends.
	show(ctx context.Context, out io.Writer, run *run) error
}

// A run is the started product and what was published to it.
type run struct {
	sidecar *sidecar.Sidecar
	ids     []string // of orders, in order
}

// Run tells the story on out, and writes the product's errors to logs.
func Run(ctx context.Context, out, logs io.Writer) error {
	return inTemporaryFolder(func(dir string) error {
		app, err := startEndpoint(dir)
		if err != nil {
			return err
		}
		defer app.server.Close()
		sales, err := newTable(dir)
		if err != nil {
			return err
		}
		archive := bucket{filepath.Join(dir, "buckets"), len(orders)}
		typed := lake{archive.dir, sales.schemaFile()}
		return withSidecar(ctx, dir, logs, []declaration{app, sales, archive, typed}, func(r *run) error {
			return r.tell(ctx, out, app, sales, archive, typed)
		})
	})
}

func inTemporaryFolder(work func(dir string) error) error {
	dir, err := os.MkdirTemp("", "sidepost-demo-")
	if err != nil {
		return fmt.Errorf("make the demo's folder: %w", err)
	}
	return errors.Join(work(dir), os.RemoveAll(dir))
}

// withSidecar runs the product for as long as work takes.
func withSidecar(ctx context.Context, dir string, logs io.Writer, declarations []declaration, work func(*run) error) (err error) {
	var r run
	environ, err := settings(dir, declarations)
	if err != nil {
		return err
	}
	if r.sidecar, err = sidecar.Start(ctx, sidecar.Options{Environ: environ, Log: logging.New(logs, slog.LevelError, logging.Text)}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.sidecar.Stop()) }()
	return work(&r)
}

func (r *run) tell(ctx context.Context, out io.Writer, destinations ...destination) (err error) {
	fmt.Fprintf(out, "Sidepost is serving the Pub/Sub API at %s, with its data in a temporary folder.\n", r.sidecar.APIAddress())
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if r.ids, err = r.publish(waiting, orders); err != nil {
		return fmt.Errorf("publish the orders: %w", err)
	}
	fmt.Fprintf(out, "\nPublished %d orders to %s:\n", len(orders), topic)
	for i, id := range r.ids {
		fmt.Fprintf(out, "  message %s  %s\n", id, orders[i])
	}
	for _, d := range destinations {
		if err := d.show(waiting, out, r); err != nil {
			return err
		}
	}
	fmt.Fprint(out, "\nEvery order is accounted for. To push to your own application:\n",
		"  SIDEPOST_PUSH_ENDPOINT=http://localhost:8080/events sidepost\n",
		"  echo hello | sidepost publish events\n")
	return nil
}

// settings writes the settings file, and returns the variables.
func settings(dir string, declarations []declaration) ([]string, error) {
	path := filepath.Join(dir, "sidepost.yaml")
	file := "subscriptions:\n"
	variables := []string{
		"SIDEPOST_PROJECT=demo",
		"SIDEPOST_CONFIG=" + path,
		"SIDEPOST_DATA_DIR=" + filepath.Join(dir, "data"),
		"SIDEPOST_API_ADDRESS=127.0.0.1:0",
		"SIDEPOST_HEALTH_ADDRESS=127.0.0.1:0",
		"SIDEPOST_ADMIN_ADDRESS=127.0.0.1:0",
	}
	for _, d := range declarations {
		file += "  - " + d.subscription() + "\n"
		variables = append(variables, d.variables()...)
	}
	return variables, os.WriteFile(path, []byte(file), 0o600)
}

func (r *run) publish(ctx context.Context, orders []string) (ids []string, err error) {
	var messages []*pubsubpb.PubsubMessage
	for _, order := range orders {
		messages = append(messages, &pubsubpb.PubsubMessage{Data: []byte(order)})
	}
	return r.sidecar.Publish(ctx, topic, messages...)
}
