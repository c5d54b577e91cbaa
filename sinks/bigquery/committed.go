package bigquery

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"slices"
	"time"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"cloud.google.com/go/bigquery/storage/managedwriter"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/proxy"
)

// maxStreamIdle is well within the three days after which BigQuery removes an unused stream.
const maxStreamIdle = 24 * time.Hour

// A place is the name of a batch in BigQuery.
type place struct {
	Stream string `json:"stream"`
	Offset int64  `json:"offset"`
	Rows   int64  `json:"rows"`
}

// A committedStream is one that this sink has created, and of which it knows the end.
// Creating them is rationed, so one serves many batches and connections in turn.
type committedStream struct {
	place
	used time.Time
}

func (c *committedStream) nameFor(rows int) []byte {
	if c == nil {
		return nil
	}
	name, _ := json.Marshal(place{c.Stream, c.Offset, int64(rows)}) // the stream's name has passed protobuf's check
	return name
}

func (c *committedStream) advance(rows int) {
	if c != nil {
		c.Offset, c.used = c.Offset+int64(rows), time.Now()
	}
}

func (s *service) keepStream(c *committedStream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spare = append(s.spare, c)
}

// takeStream returns a spare stream, or else a new one.
func (s *service) takeStream(ctx context.Context) (*committedStream, error) {
	s.mu.Lock()
	s.spare = slices.DeleteFunc(s.spare, func(c *committedStream) bool { return time.Since(c.used) > maxStreamIdle })
	if n := len(s.spare) - 1; n >= 0 {
		defer s.mu.Unlock()
		stream := s.spare[n]
		s.spare = s.spare[:n]
		return stream, nil
	}
	s.mu.Unlock()

	c, err := s.dial()
	if err != nil {
		return nil, err
	}
	defer c.close()
	request := &storagepb.CreateWriteStreamRequest{Parent: s.path, WriteStream: &storagepb.WriteStream{Type: storagepb.WriteStream_COMMITTED}}
	created, err := c.client.CreateWriteStream(ctx, request, noRetry)
	if err != nil {
		return nil, err
	}
	return &committedStream{Stream: created.GetName(), used: time.Now()}, nil
}

// settle finalizes the batch's stream, which refuses any later append and gives the number of rows.
func (s *service) settle(ctx context.Context, name []byte) (landed int, err error) {
	var p place
	if err := json.Unmarshal(name, &p); err != nil || p.Stream == "" {
		return 0, fmt.Errorf("%w: it was written to a local table", proxy.ErrUnsettled)
	}
	c, err := s.dial()
	if err != nil {
		return 0, s.outage(err)
	}
	defer c.close()
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	rows, err := c.finalize(ctx, p.Stream)
	switch {
	case streamIsGone(err):
		return 0, fmt.Errorf("%w: BigQuery no longer has its stream: %s", proxy.ErrUnsettled, detail(status.Convert(err).Message()))
	case err != nil:
		return 0, s.outage(err)
	case rows >= p.Offset+p.Rows:
		return proxy.AllLanded, nil
	case rows <= p.Offset:
		return 0, nil
	default:
		return 0, fmt.Errorf("%w: its stream ends in the middle of it", proxy.ErrUnsettled)
	}
}

func (c *connection) finalize(ctx context.Context, name string) (rows int64, err error) {
	defer context.AfterFunc(ctx, c.cancel)()
	// NewManagedStream would hide the code of this call's error.
	if _, err := c.client.GetWriteStream(ctx, &storagepb.GetWriteStreamRequest{Name: name}, noRetry); err != nil {
		return 0, err
	}
	if c.stream, err = c.client.NewManagedStream(c.ctx, managedwriter.WithStreamName(name)); err != nil {
		return 0, err
	}
	return c.stream.Finalize(ctx, noRetry)
}

func streamIsGone(err error) bool {
	return status.Code(err) == codes.NotFound || slices.Contains([]storagepb.StorageError_StorageErrorCode{
		storagepb.StorageError_STREAM_NOT_FOUND, storagepb.StorageError_STREAM_FINALIZED, storagepb.StorageError_INVALID_STREAM_STATE,
	}, storageCode(err))
}
