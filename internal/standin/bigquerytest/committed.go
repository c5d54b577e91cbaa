package bigquerytest

import (
	"context"
	"fmt"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// streamRation is the hourly quota on new streams, which here never renews.
const streamRation = 10_000

// A committedStream is one that a client has created. The Server's lock guards it.
type committedStream struct {
	table     *table
	rows      int64
	finalized bool
	writer    *stream // the call that last appended
}

// ExpireStreams removes every committed stream, as BigQuery does after three days without traffic.
func (s *Server) ExpireStreams() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.committed)
}

// SpendRation uses up the quota on new streams.
func (s *Server) SpendRation() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.Created = streamRation
}

func (v service) CreateWriteStream(_ context.Context, request *storagepb.CreateWriteStreamRequest) (*storagepb.WriteStream, error) {
	s := v.s
	s.mu.Lock()
	defer s.mu.Unlock()
	t, err := s.find(request.GetParent() + "/streams/_default")
	switch {
	case err != nil:
		return nil, err
	case request.GetWriteStream().GetType() != storagepb.WriteStream_COMMITTED:
		return nil, status.Error(codes.Unimplemented, "only committed streams are modelled")
	case s.stats.Created >= streamRation:
		return nil, status.Error(codes.ResourceExhausted, "Exceeds 'CreateWriteStream requests' quota")
	}
	s.stats.Created++
	name := fmt.Sprintf("%s/streams/s%d", request.GetParent(), s.stats.Created)
	s.committed[name] = &committedStream{table: t}
	return &storagepb.WriteStream{Name: name, Type: storagepb.WriteStream_COMMITTED, Location: "us"}, nil
}

func (v service) FinalizeWriteStream(_ context.Context, request *storagepb.FinalizeWriteStreamRequest) (*storagepb.FinalizeWriteStreamResponse, error) {
	s := v.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.find(request.GetName()); err != nil {
		return nil, err
	}
	c := s.committed[request.GetName()]
	if c == nil {
		return nil, storageError(codes.InvalidArgument, storagepb.StorageError_INVALID_STREAM_TYPE, "The default stream cannot be finalized")
	}
	c.finalized = true
	return &storagepb.FinalizeWriteStreamResponse{RowCount: c.rows}, nil
}

// admit checks an append against the stream that it names. It needs the lock.
func (s *Server) admit(st *stream, request *storagepb.AppendRowsRequest) error {
	c, offset := s.committed[st.name], request.GetOffset()
	if c == nil {
		if offset != nil {
			return status.Error(codes.InvalidArgument, "The default stream takes no offset")
		}
		return nil
	}
	_, taken := s.streams[c.writer]
	switch {
	case c.finalized:
		return storageError(codes.InvalidArgument, storagepb.StorageError_STREAM_FINALIZED, "Stream has been finalized and cannot be appended")
	case taken && c.writer != st:
		return status.Error(codes.Aborted, "The stream has another active connection")
	case st.descriptor.Fields().ByName(changeType) != nil:
		return status.Error(codes.InvalidArgument, "Changes need the default stream")
	case offset != nil && offset.GetValue() < c.rows:
		return storageError(codes.AlreadyExists, storagepb.StorageError_OFFSET_ALREADY_EXISTS, "The offset is within the stream")
	case offset != nil && offset.GetValue() > c.rows:
		return storageError(codes.OutOfRange, storagepb.StorageError_OFFSET_OUT_OF_RANGE, "The offset is past the end of the stream")
	}
	c.writer = st
	return nil
}
