package bigquery

import (
	"os"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
)

// TestRealTable appends three rows to a table whose schema is n:INTEGER,at:TIMESTAMP.
func TestRealTable(t *testing.T) {
	name := os.Getenv("TEST_BIGQUERY_TABLE")
	if name == "" || os.Getenv("GOOGLE_APPLICATION_CREDENTIALS") == "" {
		t.Skip("set TEST_BIGQUERY_TABLE and GOOGLE_APPLICATION_CREDENTIALS to write to BigQuery")
	}
	sink := newSink(t, Options{Config: &pubsubpb.BigQueryConfig{Table: name, UseTableSchema: true}})
	must(t, sink.Check(t.Context()))
	must(t, send(t, sink, `{"n":1,"at":"2030-01-02T03:04:05.123456Z"}`, `{"n":2}`))
	must(t, send(t, sink, `{"n":3,"at":1893553445123456}`))
}
