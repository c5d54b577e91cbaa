package bigquery

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/proxy"
)

// An appending is a write to the service.
type appending struct {
	*service
	ctx    context.Context
	cancel context.CancelFunc
	format format
	rows   [][]byte

	connection *connection      // nil once it is of no more use
	stream     *committedStream // nil for the default stream, and once its end is not known
	tried      bool
}

// prepare gives changes no place, since only the default stream takes them.
func (s *service) prepare(ctx context.Context, f format, rows [][]byte, named bool) (write, error) {
	a := &appending{service: s, format: f, rows: rows, connection: s.take(f, named && !f.cdc)}
	a.ctx, a.cancel = context.WithTimeoutCause(ctx, s.appendTimeout, errors.New("no answer to an append within "+s.appendTimeout.String()))
	var err error
	switch {
	case a.connection != nil:
		a.stream = a.connection.committed
	case named && !f.cdc:
		if a.stream, err = s.takeStream(a.ctx); err == nil {
			a.connection, err = s.connect(a.ctx, f, a.stream)
		}
	default:
		a.connection, err = s.connect(a.ctx, f, nil)
	}
	if err != nil {
		err = s.outage(cmp.Or(context.Cause(a.ctx), err))
		a.cancel()
		return nil, err
	}
	return a, nil
}

func (a *appending) name() []byte { return a.stream.nameFor(len(a.rows)) }

// commit tries twice, because BigQuery closes idle connections and now and then
// busy ones. The second try has a new connection.
func (a *appending) commit() (changed bool, err error) {
	a.tried = true
	changed, err = a.try()
	if _, refused := errors.AsType[*proxy.Refused](err); refused {
		return changed, err
	}
	switch code := status.Code(err); {
	case err == nil:
		return changed, nil
	case code == codes.InvalidArgument && a.ctx.Err() == nil:
		if streamIsGone(err) {
			a.stream = nil
		}
		return changed, fmt.Errorf("%w; %w", a.outage(err), proxy.ErrNoEffect)
	case code != codes.ResourceExhausted && a.ctx.Err() == nil:
		if a.connection, err = a.connect(a.ctx, a.format, a.stream); err == nil {
			changed, err = a.try()
		}
	}
	if refused, ok := errors.AsType[*proxy.Refused](err); err == nil || ok && a.stream == nil {
		return changed, err
	} else if ok { // the first try may yet land
		err = errors.New(refused.Reason)
	}
	a.drop()
	a.stream = nil
	return changed, a.outage(cmp.Or(context.Cause(a.ctx), err))
}

// try appends once. After an error other than a refusal, the connection is gone.
func (a *appending) try() (changed bool, err error) {
	response, err := a.connection.append(a.ctx, a.rows)
	changed = response.GetUpdatedSchema() != nil
	if refused := rowErrors(response); refused != nil {
		return changed, refused
	}
	// Nothing but an earlier try of these rows can have taken their offset.
	if err == nil || a.stream != nil && status.Code(err) == codes.AlreadyExists {
		a.stream.advance(len(a.rows))
		return changed, nil
	}
	// This is how BigQuery reports a fault of the table, but also some of a row.
	unexplained := status.Code(err) == codes.InvalidArgument && storageCode(err) == storagepb.StorageError_STORAGE_ERROR_CODE_UNSPECIFIED && !lacksColumn(err)
	if !unexplained || response == nil { // an error inside a response leaves the connection usable
		a.drop()
	}
	if unexplained && a.ctx.Err() == nil {
		return changed, &proxy.Refused{Reason: "BigQuery refused the append: " + detail(status.Convert(err).Message()), Sign: proxy.Down}
	}
	return changed, err
}

func (a *appending) drop() {
	if a.connection != nil {
		a.connection.close()
		a.connection = nil
	}
}

func (a *appending) release() {
	a.cancel()
	switch {
	case !a.tried && a.stream != nil: // its offset has been given out, and may yet be settled
		a.drop()
	case a.connection != nil:
		a.put(a.connection)
	case a.stream != nil:
		a.keepStream(a.stream)
	}
}
