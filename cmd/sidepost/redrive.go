package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"reflect"
	"time"

	"github.com/sidepost/sidepost/internal/terminal"
	"github.com/sidepost/sidepost/sidecar/report"
)

const watchInterval = 100 * time.Millisecond

type redriveCommand struct {
	letterFlags
	Watch  bool `xor:"job" help:"Follow the running redrive, or show how the last one ended."`
	Cancel bool `xor:"job" help:"End the running redrive."`
}

func (redriveCommand) Help() string {
	return `No other subscription receives them. What fails again, and the letters of other subscriptions, stay dead letters. It exits 1 if any failed. The sidecar does the work, so it goes on if this command is interrupted.

Example:

	sidepost redrive orders-app
	sidepost redrive orders-app --reason 'replied 500' --limit 10
	sidepost redrive orders-app --cancel`
}

func (c redriveCommand) Validate() error {
	var none letterFlags
	none.Subscription = c.Subscription
	if (c.Watch || c.Cancel) && !reflect.DeepEqual(c.letterFlags, none) {
		return errors.New("--watch and --cancel take no other flag")
	}
	return nil
}

func (c redriveCommand) Run(ctx context.Context, admin *listener) error {
	endpoint := "redrive"
	switch {
	case c.DryRun:
		return count(ctx, admin, c.request())
	case c.Watch:
		endpoint = "redrive/status"
	case c.Cancel:
		endpoint = "redrive/cancel"
	}
	last, err := ask[report.Redrive](ctx, admin, endpoint, c.request())
	if err == nil {
		last, err = c.follow(ctx, admin, last)
	}
	if err == nil {
		err = say("From %s: %s", last.From, redriveCounts(last))
	}
	noteLeftOut(report.Search{More: last.More, Matched: max(uint64(c.Limit), last.Matched)})
	switch {
	case err != nil || c.Cancel:
		return err
	case last.Error != "":
		return errors.New("the redrive ended early: " + terminal.Line(last.Error))
	case last.Failed > 0:
		return fmt.Errorf("%d failed again and stay dead letters; the last: %s", last.Failed, terminal.Line(last.LastFailure))
	case last.Anonymous > 0:
		return fmt.Errorf("%d letters stay, as they had no room to say which of the topic's subscriptions they are from; pull them instead", last.Anonymous)
	}
	last.Matched = max(last.Matched, last.Delivered)
	return unmatched(c.request(), last.Search)
}

// follow returns the last state of a redrive.
func (c redriveCommand) follow(ctx context.Context, admin *listener, last report.Redrive) (report.Redrive, error) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	progress := newProgress()
	defer progress.clear()
	for !last.Done {
		progress.show(redriveCounts(last))
		time.Sleep(watchInterval)
		next, err := ask[report.Redrive](ctx, admin, "redrive/status", c.request())
		switch {
		case ctx.Err() != nil:
			return last, fmt.Errorf("the redrive goes on in the sidecar, with %s so far; give --watch to follow it, or --cancel to end it", redriveCounts(last))
		case err != nil:
			return last, fmt.Errorf("lost the redrive with %s: %w; what it has not delivered is still dead letters", redriveCounts(last), err)
		case !next.Started.Equal(last.Started):
			return last, errors.New("the redrive has ended and another has begun; the sidecar's log has the result")
		}
		last = next
	}
	return last, nil
}

func redriveCounts(r report.Redrive) string {
	return fmt.Sprintf("%d delivered, %d failed, %d left for other subscriptions", r.Delivered, r.Failed, r.Others)
}
