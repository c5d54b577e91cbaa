// Package bigquerytest stands in, on loopback, for BigQuery's Storage Write
// API. It follows Google's documentation and shares no code with the encoder
// that it judges. Tables are named "project.dataset.table".
package bigquerytest

import (
	"context"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A Server is the stand-in. Its methods may be called at any time.
type Server struct {
	address string
	grpc    *grpc.Server

	mu        sync.Mutex
	tables    map[string]*table
	streams   map[*stream]struct{} // the open ones
	committed map[string]*committedStream
	stats     Stats
	denied    bool
	faults    []Fault
	refuse    func(Row) string
}

type table struct {
	columns  []*Column
	key      []string // the primary key
	halfEven []string // the columns that round so
	rows     []Row
	appends  []int // the number of rows after each
}

// Stats count what a Server has been asked.
type Stats struct {
	Lookups int // GetWriteStream calls
	Streams int // AppendRows calls
	Appends int // requests on those
	Late    int // late appends that have been tried
	Created int // committed streams

	Connections int // that are open
}

// A Fault takes the place of one append's usual handling.
type Fault struct {
	// Err is the status that the client gets.
	Err error
	// EndsStream ends the call with Err, or with EOF if that is nil. Otherwise
	// Err goes inside the response.
	EndsStream bool
	// Stall, if set, is closed when the append arrives, and no answer follows.
	Stall chan<- struct{}
	// Late, if set, ends the call at once, and carries the append out when it is closed.
	Late <-chan struct{}
	// LosesReply carries the append out, and then ends the call.
	LosesReply bool
}

// Start starts a Server with no tables, until the test ends.
func Start(tb testing.TB) *Server {
	tb.Helper()
	var listen net.ListenConfig
	listener, err := listen.Listen(tb.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	s := &Server{
		address:   listener.Addr().String(),
		grpc:      grpc.NewServer(grpc.MaxRecvMsgSize(2*maxRequestBytes), grpc.WaitForHandlers(true)),
		tables:    map[string]*table{},
		streams:   map[*stream]struct{}{},
		committed: map[string]*committedStream{},
	}
	storagepb.RegisterBigQueryWriteServer(s.grpc, service{s: s})
	var serving sync.WaitGroup
	serving.Go(func() { _ = s.grpc.Serve(countingListener{listener, s}) }) // a failure shows in the client
	tb.Cleanup(func() {
		s.Stop()
		serving.Wait()
	})
	return s
}

// A countingListener keeps Stats.Connections.
type countingListener struct {
	net.Listener
	s *Server
}

type countedConn struct {
	net.Conn
	uncount func()
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.count(1)
	return countedConn{conn, sync.OnceFunc(func() { l.count(-1) })}, nil
}

func (l countingListener) count(change int) {
	l.s.mu.Lock()
	defer l.s.mu.Unlock()
	l.s.stats.Connections += change
}

func (c countedConn) Close() error {
	c.uncount()
	return c.Conn.Close()
}

// Address is the Server's plaintext host and port.
func (s *Server) Address() string { return s.address }

// Stop makes the Server a dead endpoint.
func (s *Server) Stop() { s.grpc.Stop() }

// SetTable creates a table, or changes its columns and keeps its rows. Writers
// are not told until AnnounceSchemas.
func (s *Server) SetTable(name string, columns ...*Column) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tables[name] == nil {
		s.tables[name] = &table{}
	}
	s.tables[name].columns = columns
}

// SetPrimaryKey lets a table take changes.
func (s *Server) SetPrimaryKey(name string, columns ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tables[name].key = columns
}

// DeleteTable deletes a table and its rows.
func (s *Server) DeleteTable(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.tables, name)
}

// AnnounceSchemas puts updated_schema in the next response of each open stream.
func (s *Server) AnnounceSchemas() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for st := range s.streams {
		st.announce = true
	}
}

// Deny says whether every call is denied.
func (s *Server) Deny(denied bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.denied = denied
}

// Inject queues faults, one for each coming append.
func (s *Server) Inject(faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, faults...)
}

// RefuseRows makes a row error of each valid row for which reason returns one,
// as BigQuery does for rules that a schema does not show. Reason must not call
// the Server.
func (s *Server) RefuseRows(reason func(Row) string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refuse = reason
}

// DropStreams ends every open stream with EOF, as BigQuery does to idle ones.
func (s *Server) DropStreams() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for st := range s.streams {
		close(st.dropped)
	}
	clear(s.streams)
}

// Rows returns a table's rows in order of arrival. Changes are listed, not applied.
func (s *Server) Rows(name string) []Row {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.tables[name]; t != nil {
		return slices.Clone(t.rows)
	}
	return nil
}

// TakeRows is Rows, and empties the table.
func (s *Server) TakeRows(name string) []Row {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tables[name]
	rows := t.rows
	t.rows, t.appends = nil, nil
	return rows
}

// Stats returns the counts so far.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats
}

var streamName = regexp.MustCompile(`^projects/([^/]+)/datasets/([^/]+)/tables/([^/]+)/streams/([^/]+)$`)

// find needs the lock.
func (s *Server) find(stream string) (*table, error) {
	parts := streamName.FindStringSubmatch(stream)
	if parts == nil {
		return nil, status.Errorf(codes.InvalidArgument, "%q is not a stream", stream)
	}
	name := strings.Join(parts[1:4], ".")
	t := s.tables[name]
	if s.denied || t == nil {
		return nil, status.Errorf(codes.PermissionDenied, "Permission 'TABLES_UPDATE_DATA' denied on resource '%s' (or it may not exist).", name)
	}
	if c := s.committed[stream]; parts[4] != "_default" && (c == nil || c.table != t) {
		return nil, storageError(codes.NotFound, storagepb.StorageError_STREAM_NOT_FOUND, "Stream is not found: "+stream)
	}
	return t, nil
}

// ExtraFieldsError is BigQuery's answer to a descriptor with a field for which
// it knows no column.
func ExtraFieldsError(field string) error {
	return storageError(codes.InvalidArgument, storagepb.StorageError_SCHEMA_MISMATCH_EXTRA_FIELDS,
		"Input schema has more fields than BigQuery schema, extra fields: '"+field+"'")
}

func storageError(code codes.Code, detail storagepb.StorageError_StorageErrorCode, text string) error {
	detailed, err := status.New(code, text).WithDetails(&storagepb.StorageError{Code: detail, ErrorMessage: text})
	if err != nil {
		return err
	}
	return detailed.Err()
}

type service struct {
	storagepb.UnimplementedBigQueryWriteServer
	s *Server
}

func (v service) GetWriteStream(_ context.Context, request *storagepb.GetWriteStreamRequest) (*storagepb.WriteStream, error) {
	v.s.mu.Lock()
	defer v.s.mu.Unlock()
	v.s.stats.Lookups++
	t, err := v.s.find(request.Name)
	if err != nil {
		return nil, err
	}
	reply := &storagepb.WriteStream{Name: request.Name, Type: storagepb.WriteStream_COMMITTED, Location: "us"}
	if request.View == storagepb.WriteStreamView_FULL {
		reply.TableSchema = &storagepb.TableSchema{Fields: t.columns}
	}
	return reply, nil
}
