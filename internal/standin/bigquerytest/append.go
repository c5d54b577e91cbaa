package bigquerytest

import (
	"errors"
	"io"
	"regexp"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

const (
	maxRequestBytes = 20_000_000

	changeType     = "_CHANGE_TYPE"
	changeSequence = "_CHANGE_SEQUENCE_NUMBER"
)

var (
	pseudocolumns   = Columns(changeType + " STRING, " + changeSequence + " STRING")
	sequencePattern = regexp.MustCompile(`^[[:xdigit:]]{1,16}(/[[:xdigit:]]{1,16}){0,3}$`)
)

// A stream is one AppendRows call. The Server's lock guards it.
type stream struct {
	dropped  chan struct{}
	announce bool

	name           string
	descriptor     protoreflect.MessageDescriptor
	plain, changes bool // the kinds of row that it has carried
}

func (v service) AppendRows(call storagepb.BigQueryWrite_AppendRowsServer) error {
	s, st := v.s, &stream{dropped: make(chan struct{})}
	s.mu.Lock()
	s.stats.Streams++
	s.streams[st] = struct{}{}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.streams, st)
	}()

	for {
		var request *storagepb.AppendRowsRequest
		received := make(chan error, 1)
		go func() { // ends with the call
			var err error
			request, err = call.Recv()
			received <- err
		}()
		select {
		case <-st.dropped:
			return nil
		case err := <-received:
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
		}
		response, fault := s.answer(st, request)
		if fault.Stall != nil {
			close(fault.Stall)
			<-call.Context().Done()
			return call.Context().Err()
		}
		if fault.EndsStream {
			return fault.Err
		}
		if err := call.Send(response); err != nil {
			return err
		}
	}
}

var lostConnection = Fault{Err: status.Error(codes.Unavailable, "the connection was reset"), EndsStream: true}

// answer takes the lock. It returns a response, or the fault that prevents one.
func (s *Server) answer(st *stream, request *storagepb.AppendRowsRequest) (*storagepb.AppendRowsResponse, Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, open := s.streams[st]; !open {
		return nil, Fault{EndsStream: true}
	}
	s.stats.Appends++
	if err := st.accept(request); err != nil {
		return nil, Fault{Err: status.Error(codes.InvalidArgument, err.Error()), EndsStream: true}
	}
	t, err := s.find(st.name)
	if err != nil {
		return nil, Fault{Err: err, EndsStream: true}
	}

	if st.descriptor.Fields().ByName(changeType) != nil && t.key == nil {
		return nil, Fault{Err: status.Error(codes.InvalidArgument, "The table needs a primary key for "+changeType), EndsStream: true}
	}

	var fault Fault
	response := &storagepb.AppendRowsResponse{WriteStream: st.name}
	if len(s.faults) > 0 {
		fault, s.faults = s.faults[0], s.faults[1:]
	}
	switch {
	case fault == Fault{}:
		response.RowErrors, err = s.write(st, t, request)
	case fault.LosesReply:
		_, _ = s.write(st, t, request)
		return nil, lostConnection
	case fault.Late != nil:
		go func() {
			<-fault.Late
			s.mu.Lock()
			defer s.mu.Unlock()
			_, _ = s.write(st, t, request)
			s.stats.Late++
		}()
		return nil, lostConnection
	default:
		err = fault.Err
	}
	if err != nil {
		response.Response = &storagepb.AppendRowsResponse_Error{Error: status.Convert(err).Proto()}
	} else {
		response.Response = &storagepb.AppendRowsResponse_AppendResult_{AppendResult: &storagepb.AppendRowsResponse_AppendResult{}}
	}
	if st.announce {
		st.announce, response.UpdatedSchema = false, &storagepb.TableSchema{Fields: t.columns}
	}
	return response, fault
}

// accept checks a request's form, and remembers what only a first one must carry.
func (st *stream) accept(request *storagepb.AppendRowsRequest) error {
	if request.WriteStream != "" {
		st.name = request.WriteStream
	}
	if descriptor := request.GetProtoRows().GetWriterSchema().GetProtoDescriptor(); descriptor != nil {
		// With no syntax and no resolver, it must be proto2 and self-contained.
		file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
			Name: new("row.proto"), MessageType: []*descriptorpb.DescriptorProto{descriptor},
		}, nil)
		if err != nil {
			return err
		}
		st.descriptor = file.Messages().Get(0)
	}
	switch {
	case proto.Size(request) >= maxRequestBytes:
		return errors.New("the request is not under 20 MB")
	case st.name == "" || st.descriptor == nil:
		return errors.New("the first request must have a stream name and a descriptor")
	case len(request.GetProtoRows().GetRows().GetSerializedRows()) == 0:
		return errors.New("the request has no rows")
	}
	return nil
}

// write stores all of the rows or none. It needs the lock.
func (s *Server) write(st *stream, t *table, request *storagepb.AppendRowsRequest) ([]*storagepb.RowError, error) {
	if err := s.admit(st, request); err != nil {
		return nil, err
	}
	columns := append(pseudocolumns[:len(pseudocolumns):len(pseudocolumns)], t.columns...)
	layout, err := t.bind(st.descriptor, columns)
	if err != nil {
		return nil, err
	}
	var rows []Row
	var refused []*storagepb.RowError
	for i, b := range request.GetProtoRows().GetRows().GetSerializedRows() {
		row, err := s.read(st, layout, b)
		if err != nil {
			refused = append(refused, &storagepb.RowError{Index: int64(i), Code: storagepb.RowError_FIELDS_ERROR, Message: err.Error()})
			continue
		}
		rows = append(rows, row)
		_, change := row[changeType]
		st.changes, st.plain = st.changes || change, st.plain || !change
	}
	if st.changes && st.plain {
		return nil, status.Error(codes.InvalidArgument, "a connection cannot mix rows with and without a change type")
	}
	if len(refused) > 0 {
		return refused, status.Error(codes.InvalidArgument, "Errors found while processing rows; see row_errors")
	}
	if c := s.committed[st.name]; c != nil {
		c.rows += int64(len(rows))
	}
	t.rows = append(t.rows, rows...)
	t.appends = append(t.appends, len(t.rows))
	return nil, nil
}

func (s *Server) read(st *stream, layout []binding, b []byte) (Row, error) {
	m := dynamicpb.NewMessage(st.descriptor)
	if err := proto.Unmarshal(b, m); err != nil {
		return nil, err
	}
	row, err := decodeRecord(layout, m)
	if err != nil {
		return nil, err
	}
	change, isChange := row[changeType]
	if isChange && change != "UPSERT" && change != "DELETE" {
		return nil, errors.New(changeType + " must be UPSERT or DELETE")
	}
	if number, ok := row[changeSequence].(string); ok && (!isChange || !sequencePattern.MatchString(number)) {
		return nil, errors.New(changeSequence + " needs a change type and one to four hexadecimal parts")
	}
	if s.refuse != nil {
		if reason := s.refuse(row); reason != "" {
			return nil, errors.New(reason)
		}
	}
	return row, nil
}
