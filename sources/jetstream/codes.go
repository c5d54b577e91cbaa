package jetstream

import (
	"errors"

	js "github.com/nats-io/nats.go/jetstream"
)

// The server's error codes that the client has no name for.
const (
	codeAccountFull     js.ErrorCode = 10002
	codeNoPeers         js.ErrorCode = 10005
	codeNoMetaLeader    js.ErrorCode = 10008
	codeNotLeader       js.ErrorCode = 10009
	codeServerFull      js.ErrorCode = 10023
	codeTooLarge        js.ErrorCode = 10054
	codeStoreFailed     js.ErrorCode = 10077
	codeStreamOffline   js.ErrorCode = 10118
	codeConsumerOffline js.ErrorCode = 10119
	codeWriteInProgress js.ErrorCode = 10164
	codeBatchIncomplete js.ErrorCode = 10176
	codeBatchTooLarge   js.ErrorCode = 10199
	codeTooManyBatches  js.ErrorCode = 10210
)

// serverCode returns the code of the server's refusal, or zero for any other error.
func serverCode(err error) js.ErrorCode {
	if refusal, ok := errors.AsType[*js.APIError](err); ok && refusal != nil {
		return refusal.ErrorCode
	}
	return 0
}
