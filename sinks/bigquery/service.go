package bigquery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	gauth "cloud.google.com/go/auth"
	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"cloud.google.com/go/bigquery/storage/managedwriter"
	"github.com/googleapis/gax-go/v2/apierror"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/row"
)

const (
	lookupTimeout = 15 * time.Second
	// appendTimeout allows for the largest request on the slowest connection
	// that BigQuery promises, 1 MB/s.
	appendTimeout = time.Minute
	// maxIdle gives a connection back to the project's quota, well before a NAT would forget it.
	maxIdle = time.Minute
	// maxDetailBytes caps what is quoted of BigQuery's answer.
	maxDetailBytes = 800
)

// A service is a table behind the Storage Write API.
//
// Each append in flight has a connection to itself. Their number so follows the
// load, and an error that ends a connection belongs to exactly one batch.
type service struct {
	ctx           context.Context // ends every connection
	opts          Options
	project       string
	path          string // the table's resource name
	appendTimeout time.Duration
	maxIdle       time.Duration
	credentials   atomic.Pointer[gauth.Credentials]

	mu     sync.Mutex
	idle   []*connection      // the most recently used is last
	spare  []*committedStream // those without a connection
	expiry *time.Timer        // set while there may be an idle connection
}

func newService(ctx context.Context, opts Options, project, dataset, table string) *service {
	return &service{
		ctx: ctx, opts: opts, project: project, appendTimeout: appendTimeout, maxIdle: maxIdle,
		path: managedwriter.TableParentFromParts(project, dataset, table),
	}
}

// forLookups is the format of a connection that has no stream.
var forLookups format

func (s *service) schema(ctx context.Context) (row.Schema, error) {
	c := s.takeIdle(forLookups, false)
	if c == nil {
		var err error
		if c, err = s.dial(); err != nil {
			return row.Schema{}, s.outage(err)
		}
	}
	stream, err := c.describe(ctx, s.path, storagepb.WriteStreamView_FULL)
	if err != nil {
		c.close() // a new connection does not wait out gRPC's own backoff
		return row.Schema{}, s.outage(err)
	}
	s.put(c)
	return row.Schema{TableSchema: stream.TableSchema}, nil
}

// take returns an idle connection for f, or nil, and closes those of no more use.
func (s *service) take(f format, committed bool) *connection {
	s.closeIdle(func(c *connection) bool { return c.format != forLookups && c.format.table != f.table })
	return s.takeIdle(f, committed)
}

func (s *service) takeIdle(f format, committed bool) *connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, c := range slices.Backward(s.idle) {
		if c.format == f && (c.committed != nil) == committed {
			s.idle = slices.Delete(s.idle, i, i+1)
			return c
		}
	}
	return nil
}

func (s *service) put(c *connection) {
	c.used = time.Now()
	s.mu.Lock()
	s.idle = append(s.idle, c)
	s.watchIdle()
	s.mu.Unlock()
	if s.ctx.Err() != nil { // close may have missed it
		s.close()
	}
}

// watchIdle has the least recently used connection closed when its time is up. It needs mu.
func (s *service) watchIdle() {
	if s.expiry != nil || len(s.idle) == 0 {
		return
	}
	s.expiry = time.AfterFunc(s.maxIdle-time.Since(s.idle[0].used), func() {
		s.closeIdle(func(c *connection) bool { return time.Since(c.used) >= s.maxIdle })
		s.mu.Lock()
		defer s.mu.Unlock()
		s.expiry = nil
		s.watchIdle()
	})
}

func (s *service) close() { s.closeIdle(func(*connection) bool { return true }) }

func (s *service) closeIdle(chosen func(*connection) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = slices.DeleteFunc(s.idle, func(c *connection) bool {
		if !chosen(c) {
			return false
		}
		if c.committed != nil {
			s.spare = append(s.spare, c.committed)
		}
		c.close()
		return true
	})
}

// rowErrors returns the refusal of the rows that a response names, if any.
func rowErrors(response *storagepb.AppendRowsResponse) *proxy.Refused {
	if len(response.GetRowErrors()) == 0 {
		return nil
	}
	refused := &proxy.Refused{Guilty: map[int]string{}}
	for _, e := range response.RowErrors {
		reason := "BigQuery refused the row: " + detail(e.Message)
		refused.Reason, refused.Guilty[int(e.Index)] = cmp.Or(refused.Reason, reason), reason
	}
	return refused
}

// outage gives a failure that is no row's fault its state and remedy.
func (s *service) outage(err error) error {
	name, code, said := s.opts.Config.Table, status.Code(err), detail(status.Convert(err).Message())
	switch _, named := errors.AsType[*proxy.Outage](err); {
	case named:
		return err
	case code == codes.NotFound || storageCode(err) == storagepb.StorageError_TABLE_NOT_FOUND:
		return outage(proxy.StateNotFound, "table %s does not exist; create it, or correct its name: %s", name, said)
	case code == codes.PermissionDenied || code == codes.Unauthenticated:
		return outage(proxy.StatePermissionDenied, "table %s does not exist, or %s may not write to it; create it, "+
			"grant roles/bigquery.dataEditor on it and enable the BigQuery Storage API: %s",
			name, cmp.Or(s.opts.Config.ServiceAccountEmail, "the default account"), said)
	case lacksColumn(err):
		return outage(proxy.StateSchemaMismatch, "BigQuery does not accept a column of table %s, as happens for some minutes after one is added: %s", name, said)
	}
	return fmt.Errorf("use table %s: %s", name, said)
}

// lacksColumn also reads the text, as BigQuery may send this error without its detail.
func lacksColumn(err error) bool {
	return storageCode(err) == storagepb.StorageError_SCHEMA_MISMATCH_EXTRA_FIELDS ||
		strings.HasPrefix(status.Convert(err).Message(), "Input schema has more fields than BigQuery schema")
}

func storageCode(err error) storagepb.StorageError_StorageErrorCode {
	var found storagepb.StorageError
	if failure, ok := apierror.FromError(err); ok {
		_ = failure.Details().ExtractProtoMessage(&found) // without one, the code is unspecified
	}
	return found.Code
}

func detail(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxDetailBytes)], "")
}
