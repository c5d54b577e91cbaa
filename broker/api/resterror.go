package api

import (
	"encoding/json"
	"net/http"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
)

// httpStatuses is the mapping that google.rpc.Code documents. The rest are 500.
var httpStatuses = map[codes.Code]int{
	codes.Canceled:           499,
	codes.InvalidArgument:    http.StatusBadRequest,
	codes.FailedPrecondition: http.StatusBadRequest,
	codes.OutOfRange:         http.StatusBadRequest,
	codes.Unauthenticated:    http.StatusUnauthorized,
	codes.PermissionDenied:   http.StatusForbidden,
	codes.NotFound:           http.StatusNotFound,
	codes.AlreadyExists:      http.StatusConflict,
	codes.Aborted:            http.StatusConflict,
	codes.ResourceExhausted:  http.StatusTooManyRequests,
	codes.Unimplemented:      http.StatusNotImplemented,
	codes.Unavailable:        http.StatusServiceUnavailable,
	codes.DeadlineExceeded:   http.StatusGatewayTimeout,
}

type restError struct {
	Code    int               `json:"code"`
	Message string            `json:"message"`
	Status  string            `json:"status"`
	Details []json.RawMessage `json:"details,omitempty"`
}

func writeError(w http.ResponseWriter, s *status.Status) {
	e := restError{Code: http.StatusInternalServerError, Message: s.Message(), Status: code.Code(s.Code()).String()}
	if mapped, ok := httpStatuses[s.Code()]; ok {
		e.Code = mapped
	}
	for _, detail := range s.Proto().GetDetails() {
		if encoded, err := protojson.Marshal(detail); err == nil {
			e.Details = append(e.Details, encoded)
		}
	}
	w.WriteHeader(e.Code)
	_ = json.NewEncoder(w).Encode(map[string]restError{"error": e}) // the client may have gone
}
