package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/internal/wire"
)

// orderColumns is the table's schema. It leaves open the type names that differ
// between the Storage API and REST.
const orderColumns = `{"fields":[
	{"name":"id","type":"STRING","mode":"NULLABLE"},
	{"name":"customer","type":"STRING","mode":"NULLABLE"},
	{"name":"quantity","type":"%s","mode":"NULLABLE"},
	{"name":"total","type":"%s","mode":"NULLABLE"},
	{"name":"paid","type":"%s","mode":"NULLABLE"},
	{"name":"tags","type":"STRING","mode":"REPEATED"},
	{"name":"address","type":"%s","mode":"NULLABLE","fields":[
		{"name":"street","type":"STRING","mode":"NULLABLE"},
		{"name":"city","type":"STRING","mode":"NULLABLE"},
		{"name":"zip","type":"STRING","mode":"NULLABLE"}]},
	{"name":"note","type":"STRING","mode":"NULLABLE"}]}`

// values is how many top-level values the order's row has, with each tag as one.
func (o orderFields) values() int {
	const always, customerAndAddress = 5, 2
	if o.Customer == "" {
		return always
	}
	return always + customerAndAddress + len(o.Tags)
}

// writeService is a Storage Write API with one table. It looks at a row's id,
// its note and how many values it has, and decodes nothing.
type writeService struct {
	storagepb.UnimplementedBigQueryWriteServer
	ledger  *ledger
	columns string
}

func serveBigQuery(listener net.Listener, l *ledger) error {
	return writeService{ledger: l, columns: fmt.Sprintf(orderColumns, "INT64", "DOUBLE", "BOOL", "STRUCT")}.serve(listener)
}

func serveDataTable(listener net.Listener, l *ledger) error {
	return writeService{ledger: l, columns: `{"fields":[{"name":"data","type":"STRING","mode":"NULLABLE"}]}`}.serve(listener)
}

func (s writeService) serve(listener net.Listener) error {
	server := grpc.NewServer(grpc.MaxRecvMsgSize(20 << 20))
	defer server.Stop()
	storagepb.RegisterBigQueryWriteServer(server, s)
	return server.Serve(listener)
}

func (s writeService) GetWriteStream(_ context.Context, request *storagepb.GetWriteStreamRequest) (*storagepb.WriteStream, error) {
	stream := &storagepb.WriteStream{Name: request.Name, Type: storagepb.WriteStream_COMMITTED, TableSchema: &storagepb.TableSchema{}}
	return stream, protojson.Unmarshal([]byte(s.columns), stream.TableSchema)
}

func (writeService) CreateWriteStream(_ context.Context, request *storagepb.CreateWriteStreamRequest) (*storagepb.WriteStream, error) {
	return &storagepb.WriteStream{Name: request.Parent + "/streams/" + rand.Text()}, nil
}

func (s writeService) AppendRows(call storagepb.BigQueryWrite_AppendRowsServer) error {
	numbers, want := map[string]protowire.Number{}, s.ledger.order.fields()
	written := &storagepb.AppendRowsResponse{Response: &storagepb.AppendRowsResponse_AppendResult_{AppendResult: &storagepb.AppendRowsResponse_AppendResult{}}}
	// Appends that a client sends without waiting share their delay.
	in, due := pipe{limits: s.ledger.limits, rate: bigQueryConnectionRate}, make(chan time.Time, 1000)
	var answering sync.WaitGroup
	defer answering.Wait()
	defer close(due)
	answering.Go(func() {
		for at := range due {
			in.delay(time.Until(at))
			_ = call.Send(written) // Recv reports the failure
		}
	})
	for {
		request, err := call.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if in.limits {
			in.carry(proto.Size(request))
		}
		for _, field := range request.GetProtoRows().GetWriterSchema().GetProtoDescriptor().GetField() {
			numbers[field.GetName()] = protowire.Number(field.GetNumber())
		}
		idField, noteField, dataField := numbers["id"], numbers["note"], numbers["data"]
		for _, row := range request.GetProtoRows().GetRows().GetSerializedRows() {
			var n, values int
			var hasID, hasNote, hasData bool
			for f := wire.Read(row); f.Next(); values++ {
				switch f.Number {
				case idField:
					n, hasID = readNumber(f.Bytes)
				case dataField:
					n, hasData = s.ledger.order.numberOf(f.Bytes)
				case noteField:
					hasNote = f.Text() == want.Note
				}
			}
			s.ledger.record(n, hasData || hasID && hasNote && values >= want.values())
		}
		due <- time.Now().Add(bigQueryAppendDelay)
	}
}

// describeTable is the REST call from which Bento learns the schema.
func describeTable(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"type":"TABLE","schema":`+orderColumns+`}`, "INTEGER", "FLOAT", "BOOLEAN", "RECORD")
}

const bentoBigQuery = `
output:
  broker:
    copies: %d
    pattern: greedy
    outputs:
      - gcp_bigquery_write_api:
          project: bench
          dataset: sales
          table: orders
          endpoint: {http: %q, grpc: "passthrough:///%s"}
          batching: {count: %d, period: 1s}
`

func dataJob(s site) job {
	return job{sidepostEnv: []string{"SIDEPOST_BIGQUERY_TABLE=bench.sales.orders", "SIDEPOST_BIGQUERY_EMULATOR_HOST=" + s.address}}
}

func bigQueryJob(s site) job {
	rows := max(1, min(1000, 8<<20/s.size)) // an append takes 10 MB
	return job{
		sidepostEnv:      append(dataJob(s).sidepostEnv, "SIDEPOST_USE_TABLE_SCHEMA=true"),
		env:              []string{fmt.Sprint("FORWARDER_BATCH=", rows)},
		forwarderArgs:    []string{"bigquery", s.address + "/projects/bench/datasets/sales/tables/orders"},
		bentoOutstanding: 20_000,
		bentoOutput:      fmt.Sprintf(bentoBigQuery, s.peerStreams, s.restURL, s.address, rows),
	}
}
