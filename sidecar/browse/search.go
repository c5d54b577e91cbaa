package browse

import (
	"context"
	"errors"
	"io"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sidecar/report"
)

// Search passes the messages that s picks to use, some at a time, and closes r.
// It also calls use when a read has found none, so that the counts can be shown.
func Search(ctx context.Context, r Reader, s *Selector, counts *report.Search, use func(picked []proxy.Delivery) error) (err error) {
	defer func() { err = errors.Join(err, r.Close()) }()
	for !counts.More && ctx.Err() == nil {
		read, err := r.Read(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		picked := read[:0]
		for i := 0; i < len(read) && !counts.More; i++ {
			if s.Pick(&read[i].Message, counts) {
				picked = append(picked, read[i])
			}
		}
		if err := use(picked); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
