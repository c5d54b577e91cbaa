package demo

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/sidepost/sidepost/rules/deadletter"
)

const (
	tableName   = "demo.shop.orders"
	tableSchema = `[
  {"name": "id", "type": "INTEGER", "mode": "REQUIRED"},
  {"name": "item", "type": "STRING"},
  {"name": "quantity", "type": "INTEGER"},
  {"name": "total", "type": "NUMERIC"}
]`
	deadLetters = "projects/demo/subscriptions/orders-dead"
)

// A table is a BigQuery table kept in a local folder.
type table struct{ dir string }

func newTable(dir string) (table, error) {
	return table{dir}, os.WriteFile(table{dir}.schemaFile(), []byte(tableSchema), 0o600)
}

func (t table) schemaFile() string { return filepath.Join(t.dir, tableName+".schema.json") }

func (table) subscription() string {
	return "{name: orders-table, topic: orders, bigqueryConfig: {table: " + tableName + ", useTableSchema: true}, deadLetterPolicy: {deadLetterTopic: orders-dead}}"
}

func (t table) variables() []string { return []string{"SIDEPOST_BIGQUERY_DIR=" + t.dir} }

func (t table) show(ctx context.Context, out io.Writer, r *run) error {
	conn, err := grpc.NewClient("passthrough:///"+r.sidecar.APIAddress(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	// The dead letter takes five attempts, so it comes long after the rows.
	pulled, err := pubsubpb.NewSubscriberClient(conn).Pull(ctx, &pubsubpb.PullRequest{Subscription: deadLetters, MaxMessages: 10})
	if err != nil {
		return fmt.Errorf("wait for the dead letter: %w", err)
	}
	letters := pulled.GetReceivedMessages()
	if len(letters) != 1 || string(letters[0].GetMessage().GetData()) != orders[badOrder] {
		return fmt.Errorf("the dead letters are %v, not the one bad order", letters)
	}
	text, err := os.ReadFile(filepath.Join(t.dir, tableName+".jsonl"))
	if err != nil {
		return err
	}
	rows := strings.Split(strings.TrimSpace(string(text)), "\n")
	if len(rows) != len(orders)-1 {
		return fmt.Errorf("the table has %d rows, not %d", len(rows), len(orders)-1)
	}
	fmt.Fprintf(out, "\nWritten to the BigQuery table %s, here a local file:\n  %s\n", tableName, strings.Join(rows, "\n  "))
	attributes := letters[0].GetMessage().GetAttributes()
	fmt.Fprintf(out, "\nOne order did not fit. After %s attempts it went to %s, with the reason:\n  %s\n",
		attributes[deadletter.DeliveryCount], deadLetters, attributes[deadletter.DeliveryError])
	return nil
}
