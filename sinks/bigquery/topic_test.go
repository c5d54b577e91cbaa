package bigquery

import (
	"cmp"
	"context"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/internal/standin/bigquerytest"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/sinktest"
	"github.com/sidepost/sidepost/sinks/topicschema"
)

func TestTableIsBlamedOnlyIfTheNewestRevisionFailsIt(t *testing.T) {
	const name = "projects/p/schemas/order"
	fields := map[string]string{
		"old": `{"name":"s","type":["null","string"]},{"name":"gone","type":"long"}`,
		"new": `{"name":"s","type":["null","string"]}`,
	}
	server := newServer(t, "s STRING")
	sink := newSink(t, Options{
		EmulatorHost: server.Address(),
		Config:       &pubsubpb.BigQueryConfig{Table: tableName, UseTopicSchema: true},
		Schemas: topicschema.New(topicschema.Options{
			Settings: func() *pubsubpb.SchemaSettings {
				return &pubsubpb.SchemaSettings{Schema: name, Encoding: pubsubpb.Encoding_JSON}
			},
			Fetch: func(_ context.Context, _, id string) (*pubsubpb.Schema, error) {
				id = cmp.Or(id, "new")
				return &pubsubpb.Schema{Name: name, RevisionId: id, Type: pubsubpb.Schema_AVRO,
					Definition: `{"type":"record","name":"r","fields":[` + fields[id] + `]}`}, nil
			},
		}),
	})
	sendAs := func(revision, data string) error {
		return sinktest.Send(t.Context(), sink, &message.Message{Data: []byte(data), Attributes: message.FromMap(map[string]string{
			message.SchemaNameAttribute: name, message.SchemaRevisionAttribute: revision,
		})})
	}

	must(t, sink.Check(t.Context()))
	_ = wantRefused(t, sendAs("old", `{"s":null,"gone":1}`), "gone")
	must(t, sendAs("new", `{"s":{"string":"x"}}`))

	server.SetTable(tableName, bigquerytest.Columns("s BOOL")...)
	wantState(t, sink.Check(t.Context()), proxy.StateSchemaMismatch, tableName)
	wantState(t, sendAs("new", `{"s":{"string":"y"}}`), proxy.StateSchemaMismatch)
	server.SetTable(tableName, bigquerytest.Columns("s STRING")...)
	sink.maxMisfitAge = 0
	must(t, sendAs("new", `{"s":{"string":"y"}}`))
	wantRows(t, server, `{"s":"x"} {"s":"y"}`)
}
