package bigquery

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/row"
)

const (
	// maxRequestBytes is BigQuery's limit on an append.
	maxRequestBytes = 20_000_000
	// requestOverhead covers a request's stream name, trace ID and framing.
	requestOverhead = 4096
)

// A table is one version of the columns, compiled. While they stay the same so
// does its address, which is how batches and connections tell versions apart.
type table struct {
	*row.Table
	schema row.Schema
	room   int // for the rows of one request
}

// A format is what the rows of one batch, and of one connection, have in common.
type format struct {
	table *table
	cdc   bool
}

// A lookup says that a table was current at some time after began.
type lookup struct {
	table *table
	began time.Time
}

// table returns the table as it was at some time no earlier than since.
func (s *Sink) table(ctx context.Context, since time.Time) (*table, error) {
	for {
		if l := s.latest.Load(); l != nil && !l.began.Before(since) {
			return l.table, nil
		}
		select {
		case result := <-s.lookups.DoChan("", func() (any, error) { return nil, s.lookUp() }):
			if result.Err != nil {
				return nil, result.Err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// lookUp serves every waiting batch, so it runs on the context of none.
func (s *Sink) lookUp() error {
	began := time.Now()
	columns, err := s.columns(s.ctx)
	if err == nil {
		var t *table
		if t, err = s.compile(columns); err == nil {
			s.latest.Store(&lookup{t, began})
			return nil
		}
	}
	s.expire()
	return err
}

func (s *Sink) compile(columns row.Schema) (*table, error) {
	if l := s.latest.Load(); l != nil && l.table.schema.Equal(columns) {
		return l.table, nil
	}
	compiled, err := row.NewTable(columns, row.Options{Subscription: s.opts.Subscription, Config: s.opts.Config, Base64Decimals: s.opts.Base64Decimals})
	if err != nil {
		return nil, s.mismatch(err)
	}
	return &table{compiled, columns, maxRequestBytes - requestOverhead - proto.Size(compiled.Descriptor(true))}, nil
}

// expire makes the next batch fetch the table.
func (s *Sink) expire() {
	if l := s.latest.Load(); l != nil {
		s.latest.CompareAndSwap(l, &lookup{table: l.table})
	}
}

// checkNewest compares t with the topic's newest schema, in the modes that care.
func (s *Sink) checkNewest(ctx context.Context, t *table) error {
	if config := s.opts.Config; s.opts.Schemas == nil || !config.UseTopicSchema && !config.UseTableSchema {
		return nil
	}
	revision, encoding, err := s.opts.Schemas.Newest(ctx)
	if err != nil || revision == nil {
		return err
	}
	if err := t.Check(revision, encoding); err != nil {
		return s.mismatch(err)
	}
	return nil
}

func (s *Sink) mismatch(err error) error {
	return outage(proxy.StateSchemaMismatch, "table %s does not fit the subscription: %w", s.opts.Config.Table, err)
}

func outage(state proxy.State, format string, args ...any) error {
	return &proxy.Outage{State: state, Err: fmt.Errorf(format, args...)}
}

// columns fetches the table's, or else derives them if it may.
func (s *Sink) columns(ctx context.Context) (row.Schema, error) {
	columns, err := s.destination.schema(ctx)
	config := s.opts.Config
	if !s.opts.DeriveColumns || s.opts.Dir == "" || err == nil || proxy.StateOf(err) != proxy.StateNotFound || config.GetUseTableSchema() {
		return columns, err
	}
	columns = row.DataSchema()
	if config.GetUseTopicSchema() && s.opts.Schemas != nil {
		newest, _, err := s.opts.Schemas.Newest(ctx)
		if err == nil && newest != nil {
			columns, err = row.TopicSchema(newest)
		}
		if err != nil {
			return columns, err
		}
	}
	if config.GetWriteMetadata() {
		columns = columns.WithMetadata()
	}
	return columns, nil
}
