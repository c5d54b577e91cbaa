package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/sidepost/sidepost/internal/terminal"
	"github.com/sidepost/sidepost/sidecar/report"
)

type redriveCommand struct {
	Subscription string `arg:"" help:"The ID or full name of the subscription whose dead letters to deliver."`
	From         string `placeholder:"DEAD" help:"The subscription that holds them. The default is the one named like the dead-letter topic."`
}

func (redriveCommand) Help() string {
	return `No other subscription receives them. What fails again, and the letters of other subscriptions, stay dead letters. It exits 1 if any failed, and is safe to interrupt and repeat.

Example:

	sidepost redrive orders-app
	sidepost redrive orders-app --from orders-dead-sub`
}

func (c redriveCommand) Run(ctx context.Context) error {
	admin, err := adminListener()
	if err != nil {
		return err
	}
	query := url.Values{"subscription": {c.Subscription}}
	if c.From != "" {
		query.Set("from", c.From)
	}
	updates, err := admin.open(ctx, http.MethodPost, "/api/redrive?"+query.Encode())
	if err != nil {
		return err
	}
	defer updates.Close()
	last, err := followRedrive(updates, newProgress())
	if err != nil {
		return fmt.Errorf("lost the sidecar with %s: %w; the rest are still dead letters, so run this again", redriveCounts(last), err)
	}
	if _, err := fmt.Printf("From %s: %s\n", terminal.Line(last.From), redriveCounts(last)); err != nil {
		return err
	}
	switch {
	case last.Error != "":
		return errors.New("the redrive ended early: " + terminal.Line(last.Error))
	case last.Failed > 0:
		return fmt.Errorf("%d failed again and stay dead letters; the last: %s", last.Failed, terminal.Line(last.LastFailure))
	case last.Anonymous > 0:
		return fmt.Errorf("%d letters stay, as they had no room to say which of the topic's subscriptions they are from; pull them instead", last.Anonymous)
	}
	return nil
}

// followRedrive returns the last update.
func followRedrive(updates io.Reader, progress *progress) (last report.Redrive, err error) {
	defer progress.clear()
	for decoder := json.NewDecoder(updates); !last.Done; progress.show(redriveCounts(last)) {
		if err := decoder.Decode(&last); err != nil {
			return last, err
		}
	}
	return last, nil
}

func redriveCounts(r report.Redrive) string {
	return fmt.Sprintf("%d delivered, %d failed, %d left for other subscriptions", r.Delivered, r.Failed, r.Skipped)
}
