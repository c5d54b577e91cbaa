package bigquery

import (
	"errors"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/internal/standin/bigquerytest"
	"github.com/sidepost/sidepost/internal/standin/googletest"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/sinktest"
)

const tableName = "p.d.t"

// newSink returns a sink for tableName, by default in table-schema mode.
func newSink(t *testing.T, opts Options) *Sink {
	t.Helper()
	if opts.Config == nil {
		opts.Config = &pubsubpb.BigQueryConfig{Table: tableName, UseTableSchema: true}
	}
	opts.Subscription = "projects/p/subscriptions/s"
	sink, err := New(opts)
	must(t, err)
	t.Cleanup(func() { must(t, sink.Close()) })
	return sink
}

func newServer(t *testing.T, columns string) *bigquerytest.Server {
	googletest.Start(t)
	server := bigquerytest.Start(t)
	server.SetTable(tableName, bigquerytest.Columns(columns)...)
	return server
}

func start(t *testing.T, columns string) (*Sink, *bigquerytest.Server) {
	server := newServer(t, columns)
	return newSink(t, Options{EmulatorHost: server.Address()}), server
}

func send(t *testing.T, sink *Sink, payloads ...string) error {
	var messages []*message.Message
	for _, data := range payloads {
		messages = append(messages, &message.Message{Data: []byte(data)})
	}
	return sinktest.Send(t.Context(), sink, messages...)
}

func rowsOf(server *bigquerytest.Server) (rows []string) {
	for _, r := range server.Rows(tableName) {
		rows = append(rows, r.String())
	}
	return rows
}

func wantRows(t *testing.T, server *bigquerytest.Server, want string) {
	t.Helper()
	if got := strings.Join(rowsOf(server), " "); got != want {
		t.Errorf("the table has %s, want %s", got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantState(t *testing.T, err error, want proxy.State, mentions ...string) {
	t.Helper()
	sinktest.WantOutage(t, err)
	got := proxy.StateUnavailable
	if o, ok := errors.AsType[*proxy.Outage](err); ok {
		got = o.State
	}
	if got != want {
		t.Fatalf("got state %s (%v), want %s", got, err, want)
	}
	wantMentions(t, err, mentions)
}

func wantRefused(t *testing.T, err error, mentions ...string) *proxy.Refused {
	t.Helper()
	refused, ok := errors.AsType[*proxy.Refused](err)
	if !ok {
		t.Fatalf("got %T (%v), want a refusal", err, err)
	}
	wantMentions(t, err, mentions)
	return refused
}

func wantMentions(t *testing.T, err error, mentions []string) {
	t.Helper()
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("%q does not mention %q", err, text)
		}
	}
}

// sendNamed returns the batch's name, and the result of Commit if it is to be called.
func sendNamed(t *testing.T, sink *Sink, commit bool, payloads ...string) ([]byte, error) {
	t.Helper()
	b, err := sink.open(t.Context())
	must(t, err)
	for _, data := range payloads {
		must(t, b.Add(&message.Message{Data: []byte(data)}))
	}
	name, release, err := b.Name()
	if err != nil {
		return nil, err
	}
	defer release()
	if commit {
		err = b.Commit()
	}
	return name, err
}

func wantLanded(t *testing.T, sink *Sink, name []byte, want int) {
	t.Helper()
	if got, err := sink.Settle(t.Context(), name, nil); got != want || err != nil {
		t.Errorf("settled as %d, %v; want %d", got, err, want)
	}
}
