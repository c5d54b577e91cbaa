package bigquery

import (
	"errors"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/standin/bigquerytest"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/sinktest"
)

func TestServiceContract(t *testing.T) {
	sinktest.Suite{
		Working: func(t *testing.T) (proxy.Sink, func() []string) {
			sink, server := start(t, "n INT64")
			return sink, func() []string { return rowsOf(server) }
		},
		Stalled: func(t *testing.T) (proxy.Sink, <-chan struct{}) {
			sink, server := start(t, "n INT64")
			reached := make(chan struct{})
			server.Inject(bigquerytest.Fault{Stall: reached})
			return sink, reached
		},
		Dead: func(t *testing.T) proxy.Sink {
			sink, server := start(t, "n INT64")
			server.Stop()
			return sink
		},
	}.Run(t)
}

func TestValuesArriveExactly(t *testing.T) {
	sink, server := start(t, "at TIMESTAMP, civil DATETIME, clock TIME, day DATE, j JSON, price NUMERIC, tags STRING REPEATED")
	must(t, send(t, sink, `{"at":1893553445123456,"civil":"2030-01-02 03:04:05","clock":"04:10:05.123456","day":19625,"j":{"a":1},"price":"-123.124","tags":["a",""]}`))
	wantRows(t, server, `{"at":"2030-01-02T03:04:05.123456Z","civil":"2030-01-02T03:04:05","clock":"04:10:05.123456","day":"2023-09-25","j":{"a":1},"price":"-123.124","tags":["a",""]}`)
}

func TestBadMessageLeavesTheBatchIntact(t *testing.T) {
	sink, server := start(t, "count INT64, s STRING")
	b, err := sink.Open(t.Context())
	must(t, err)
	must(t, b.Add(&message.Message{Data: []byte(`{"count":1}`)}))
	if refused := wantRefused(t, b.Add(&message.Message{Data: []byte(`{"s":"a","count":"x"}`)}), "count"); refused.State != "" {
		t.Errorf("a bad value set the state to %s", refused.State)
	}
	must(t, b.Add(&message.Message{Data: []byte(`{"count":3}`)}))
	must(t, b.Commit())
	wantRows(t, server, `{"count":1} {"count":3}`)
}

func TestRequestsStayUnderTheLimit(t *testing.T) {
	server := newServer(t, "data BYTES")
	sink := newSink(t, Options{EmulatorHost: server.Address(), Config: &pubsubpb.BigQueryConfig{Table: tableName}})
	b, err := sink.Open(t.Context())
	must(t, err)
	data := make([]byte, maxRequestBytes)
	_ = wantRefused(t, b.Add(&message.Message{Data: data}), "has room for")
	must(t, b.Add(&message.Message{Data: data[5000:]}))
	if err := b.Add(&message.Message{Data: data[:5000]}); !errors.Is(err, proxy.ErrFull) {
		t.Fatalf("got %v, want ErrFull", err)
	}
	must(t, b.Commit())
}

func TestRowErrorsNameTheGuilty(t *testing.T) {
	sink, server := start(t, "n INT64")
	server.RefuseRows(func(r bigquerytest.Row) string {
		return map[string]string{`{"n":2}`: "outside the partitions"}[r.String()]
	})
	refused := wantRefused(t, send(t, sink, `{"n":1}`, `{"n":2}`, `{"n":3}`))
	if len(refused.Guilty) != 1 || !strings.Contains(refused.Guilty[1], "outside the partitions") {
		t.Errorf("Guilty = %v, want row 1 and its reason", refused.Guilty)
	}
	must(t, send(t, sink, `{"n":1}`, `{"n":3}`))
	wantRows(t, server, `{"n":1} {"n":3}`)
	if got := server.Stats(); got.Streams != 1 {
		t.Errorf("%d connections were opened, want 1", got.Streams)
	}
}

func TestFaultsOfAnAppend(t *testing.T) {
	fault := func(code codes.Code, ends bool) bigquerytest.Fault {
		return bigquerytest.Fault{Err: status.Error(code, "injected"), EndsStream: ends}
	}
	type faults = []bigquerytest.Fault
	eof := bigquerytest.Fault{EndsStream: true}
	passes := func(t *testing.T, err error) { must(t, err) }
	state := func(want proxy.State) func(*testing.T, error) {
		return func(t *testing.T, err error) { wantState(t, err, want, tableName) }
	}
	bisects := func(t *testing.T, err error) {
		if refused := wantRefused(t, err, "injected"); len(refused.Guilty) > 0 {
			t.Errorf("Guilty = %v, want none", refused.Guilty)
		}
	}
	for name, c := range map[string]struct {
		faults faults
		check  func(*testing.T, error)
	}{
		"EOF once":                {faults{eof}, passes},
		"internal error once":     {faults{fault(codes.Internal, false)}, passes},
		"EOF twice":               {faults{eof, eof}, state(proxy.StateUnavailable)},
		"over quota":              {faults{fault(codes.ResourceExhausted, true)}, state(proxy.StateUnavailable)},
		"column not known yet":    {faults{{Err: bigquerytest.ExtraFieldsError("n")}}, state(proxy.StateSchemaMismatch)},
		"content, in a response":  {faults{fault(codes.InvalidArgument, false)}, bisects},
		"content, ending the RPC": {faults{fault(codes.InvalidArgument, true)}, bisects},
	} {
		t.Run(name, func(t *testing.T) {
			sink, server := start(t, "n INT64")
			server.Inject(c.faults...)
			err := send(t, sink, `{"n":1}`)
			if c.check(t, err); err != nil {
				must(t, send(t, sink, `{"n":1}`))
			}
			wantRows(t, server, `{"n":1}`)
		})
	}
}

func TestDroppedIdleConnectionIsReplacedQuietly(t *testing.T) {
	sink, server := start(t, "n INT64")
	must(t, send(t, sink, `{"n":1}`))
	server.DropStreams()
	must(t, send(t, sink, `{"n":2}`))
	wantRows(t, server, `{"n":1} {"n":2}`)
}

func TestIdleConnectionsAreClosed(t *testing.T) {
	sink, server := start(t, "n INT64")
	sink.destination.(*service).maxIdle = time.Millisecond
	for _, row := range []string{`{"n":1}`, `{"n":2}`} {
		must(t, send(t, sink, row))
		for deadline := time.Now().Add(time.Minute); server.Stats().Connections > 0; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("one is still open")
			}
		}
	}
	wantRows(t, server, `{"n":1} {"n":2}`)
}

func TestOutagesClearByThemselves(t *testing.T) {
	sink, server := start(t, "n INT64")
	must(t, send(t, sink, `{"n":1}`))
	server.Deny(true)
	wantState(t, send(t, sink, `{"n":2}`), proxy.StatePermissionDenied, "roles/bigquery.dataEditor")
	wantState(t, sink.Check(t.Context()), proxy.StatePermissionDenied)
	server.Deny(false)
	must(t, send(t, sink, `{"n":2}`))

	server.DeleteTable(tableName)
	wantState(t, send(t, sink, `{"n":3}`), proxy.StatePermissionDenied, tableName+" does not exist, or")
	server.SetTable(tableName, bigquerytest.Columns("n INT64")...)
	must(t, send(t, sink, `{"n":3}`))

	server.SetTable(tableName, bigquerytest.Columns("n DOUBLE")...)
	wantState(t, send(t, sink, `{"n":4}`), proxy.StateSchemaMismatch, "changed")
	must(t, send(t, sink, `{"n":4}`))
	wantRows(t, server, `{"n":3} {"n":4}`)

	server.Stop()
	wantState(t, send(t, sink, `{"n":5}`), proxy.StateUnavailable)
	wantState(t, sink.Check(t.Context()), proxy.StateUnavailable, "refused")
}

func TestCheckListsEveryMismatch(t *testing.T) {
	server := newServer(t, "data INT64")
	sink := newSink(t, Options{EmulatorHost: server.Address(), Config: &pubsubpb.BigQueryConfig{Table: tableName, WriteMetadata: true}})
	wantState(t, sink.Check(t.Context()), proxy.StateSchemaMismatch, "data", "message_id", "publish_time")
}

func TestAddedColumnIsPickedUpOnARefusal(t *testing.T) {
	sink, server := start(t, "n INT64")
	sink.maxMisfitAge = time.Hour
	for range 3 {
		if refused := wantRefused(t, send(t, sink, `{"n":1,"extra":2}`), "extra"); refused.State != proxy.StateSchemaMismatch {
			t.Errorf("State = %q, want SCHEMA_MISMATCH", refused.State)
		}
	}
	if got := server.Stats().Lookups; got != 1 {
		t.Errorf("the table was fetched %d times, want 1", got)
	}
	server.SetTable(tableName, bigquerytest.Columns("extra INT64, n INT64")...)
	sink.maxMisfitAge = 0
	if err := send(t, sink, `{"n":0}`, `{"n":1,"extra":2}`); !errors.Is(err, proxy.ErrFull) {
		t.Fatalf("a batch of two versions of the table gave %v, want ErrFull", err)
	}
	must(t, send(t, sink, `{"n":1,"extra":2}`))
	wantRows(t, server, `{"extra":2,"n":1}`)
}

func TestDroppedFieldIsKeptSoonAfterItsColumnIsAdded(t *testing.T) {
	server := newServer(t, "n INT64")
	sink := newSink(t, Options{EmulatorHost: server.Address(), Config: &pubsubpb.BigQueryConfig{Table: tableName, UseTableSchema: true, DropUnknownFields: true}})
	sink.maxMisfitAge = time.Hour
	must(t, send(t, sink, `{"n":1,"a":1,"b":1}`))
	server.SetTable(tableName, bigquerytest.Columns("n INT64, a INT64")...)
	server.AnnounceSchemas()
	must(t, send(t, sink, `{"n":2}`))
	must(t, send(t, sink, `{"n":3,"a":3,"b":3}`))
	server.SetTable(tableName, bigquerytest.Columns("n INT64, a INT64, b INT64")...)
	sink.maxMisfitAge = 0 // as if a second had passed, with no announcement
	must(t, send(t, sink, `{"n":4,"a":4,"b":4}`))
	wantRows(t, server, `{"n":1} {"n":2} {"a":3,"n":3} {"a":4,"b":4,"n":4}`)
	if got := sink.DroppedFields(); got != 3 {
		t.Errorf("DroppedFields() = %d, want 3", got)
	}
}

func TestChangesAndPlainRowsTravelApart(t *testing.T) {
	const plain, change = `{"n":1}`, `{"_CHANGE_TYPE":"UPSERT","n":2}`
	sink, server := start(t, "n INT64")
	server.SetPrimaryKey(tableName, "n")
	if err := send(t, sink, plain, change); !errors.Is(err, proxy.ErrFull) {
		t.Fatalf("got %v, want ErrFull", err)
	}
	sent := []string{plain, change, plain, change}
	for _, data := range sent {
		must(t, send(t, sink, data))
	}
	wantRows(t, server, strings.Join(sent, " "))
	if got := server.Stats().Streams; got != 2 {
		t.Errorf("%d connections were opened, want 2", got)
	}
}

func TestStalledAppendTimesOut(t *testing.T) {
	sink, server := start(t, "n INT64")
	sink.destination.(*service).appendTimeout = 50 * time.Millisecond
	server.Inject(bigquerytest.Fault{Stall: make(chan struct{})})
	wantState(t, send(t, sink, `{"n":1}`), proxy.StateUnavailable, "no answer")
}

func TestStalledAppendHoldsUpNeitherOthersNorClose(t *testing.T) {
	sink, server := start(t, "n INT64")
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent(),
		// The library leaves one asleep for 20 s after it opens a stream.
		goleak.IgnoreAnyFunction("cloud.google.com/go/bigquery/storage/managedwriter.(*connection).getStream.func1"))
	reached, result := make(chan struct{}), make(chan error)
	server.Inject(bigquerytest.Fault{Stall: reached})
	go func() { result <- send(t, sink, `{"n":1}`) }()
	<-reached
	must(t, send(t, sink, `{"n":2}`))
	must(t, sink.Close())
	sinktest.WantOutage(t, <-result)
}

func TestChangesToOneKeyShareAnAppendOnlyWithSequenceNumbers(t *testing.T) {
	server := newServer(t, "n INT64")
	server.SetPrimaryKey(tableName, "n")
	b, err := newSink(t, Options{EmulatorHost: server.Address(), Ordered: true}).Open(t.Context())
	must(t, err)
	add := func(key, more string) error {
		return b.Add(&message.Message{OrderingKey: key, Data: []byte(`{"_CHANGE_TYPE":"UPSERT","n":1` + more + `}`)})
	}
	must(t, add("a", ""))
	if err := add("a", ""); !errors.Is(err, proxy.ErrKeyFull) {
		t.Errorf("got %v, want ErrKeyFull", err)
	}
	must(t, add("b", `,"_CHANGE_SEQUENCE_NUMBER":"1"`))
	must(t, add("b", `,"_CHANGE_SEQUENCE_NUMBER":"2"`))
	must(t, b.Commit())
}
