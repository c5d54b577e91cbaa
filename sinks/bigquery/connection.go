package bigquery

import (
	"context"
	"time"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"cloud.google.com/go/bigquery/storage/managedwriter"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/proxy"
)

// writeBufferBytes lets a full batch leave in a few system calls.
const writeBufferBytes = 256 << 10

// A connection is one AppendRows stream, used by one batch at a time.
//
// It has a client of its own, because only cancelling a client's context frees
// a stream that is stuck sending or reconnecting, and until then that stream
// holds locks that the client's other streams need. The library's retries stay
// off: they would hide an outage and its cause.
type connection struct {
	ctx    context.Context
	cancel context.CancelFunc
	client *managedwriter.Client
	stream *managedwriter.ManagedStream
	// committed is where the rows go, or nil for the table's default stream.
	committed *committedStream
	format    format
	used      time.Time
}

// dial returns a connection that has no stream yet, without waiting for the network.
func (s *service) dial() (*connection, error) {
	if s.opts.EmulatorHost == "" && s.credentials.Load() == nil {
		credentials, err := auth.GoogleCredentials(s.opts.Config.ServiceAccountEmail)
		if err != nil {
			return nil, outage(proxy.StatePermissionDenied, "find credentials for table %s: %w", s.opts.Config.Table, err)
		}
		s.credentials.Store(credentials)
	}
	options := []option.ClientOption{
		option.WithAuthCredentials(s.credentials.Load()),
		option.WithGRPCConnectionPool(1),
		option.WithGRPCDialOption(grpc.WithWriteBufferSize(writeBufferBytes)),
		option.WithTelemetryDisabled(),
		option.WithUserAgent("sidepost"),
	}
	if s.opts.Endpoint != "" {
		options = append(options, option.WithEndpoint(s.opts.Endpoint))
	}
	if host := s.opts.EmulatorHost; host != "" {
		conn, err := grpc.NewClient("passthrough:///"+host,
			grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(), grpc.WithWriteBufferSize(writeBufferBytes))
		if err != nil {
			return nil, err
		}
		options = []option.ClientOption{option.WithGRPCConn(conn)}
	}
	ctx, cancel := context.WithCancel(s.ctx)
	client, err := managedwriter.NewClient(ctx, s.project, options...)
	if err != nil {
		cancel()
		return nil, err
	}
	return &connection{ctx: ctx, cancel: cancel, client: client}, nil
}

// connect returns a connection for rows of format f, to a stream that may be nil. It outlives ctx.
func (s *service) connect(ctx context.Context, f format, to *committedStream) (*connection, error) {
	c, err := s.dial()
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, c.cancel)()
	options := []managedwriter.WriterOption{managedwriter.WithDestinationTable(s.path), managedwriter.WithType(managedwriter.DefaultStream)}
	if to != nil {
		options = []managedwriter.WriterOption{managedwriter.WithStreamName(to.Stream)}
	}
	// NewManagedStream would wait out an unreachable endpoint and not say why.
	if _, err = c.describe(c.ctx, s.path, storagepb.WriteStreamView_BASIC); err == nil {
		c.stream, err = c.client.NewManagedStream(c.ctx,
			append(options, managedwriter.WithSchemaDescriptor(f.table.Descriptor(f.cdc)), managedwriter.WithTraceID("sidepost"))...)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	c.format, c.committed = f, to
	return c, nil
}

var noRetry = gax.WithRetry(func() gax.Retryer { return nil })

// describe asks once about a table's default stream.
func (c *connection) describe(ctx context.Context, table string, view storagepb.WriteStreamView) (*storagepb.WriteStream, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	request := &storagepb.GetWriteStreamRequest{Name: table + "/streams/_default", View: view}
	return c.client.GetWriteStream(ctx, request, noRetry)
}

// append sends rows and waits for the answer, which may come with an error.
// Without an answer, the library may read rows until the connection is closed.
func (c *connection) append(ctx context.Context, rows [][]byte) (*storagepb.AppendRowsResponse, error) {
	defer context.AfterFunc(ctx, c.cancel)()
	var options []managedwriter.AppendOption
	if c.committed != nil {
		options = append(options, managedwriter.WithOffset(c.committed.Offset))
	}
	result, err := c.stream.AppendRows(c.ctx, rows, options...)
	if err != nil {
		return nil, err
	}
	return result.FullResponse(c.ctx)
}

// close cancels first, or it could block. What it could report is of no use:
// even a clean stream closes with io.EOF.
func (c *connection) close() {
	c.cancel()
	if c.stream != nil {
		_ = c.stream.Close()
	}
	_ = c.client.Close()
}
