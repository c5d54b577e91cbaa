package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/internal/terminal"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/sidecar/destination"
)

type checkCommand struct {
	File string `arg:"" optional:"" help:"Messages to preview, one on each line; - for standard input."`
	messageFlags
}

func (checkCommand) Help() string {
	return `It prints the settings with their defaults. Given a file, it also prints what each line would become at each destination, or why it would be refused. It delivers nothing, and exits 1 on any fault.

Example:

	export SIDEPOST_PUSH_ENDPOINT=http://localhost:8080/events
	sidepost check orders.jsonl --attribute region=eu`
}

func (c checkCommand) Validate() error {
	if c.File == "" && (len(c.Attribute) > 0 || c.OrderingKey != "" || c.Whole || c.JSON) {
		return errors.New("--attribute, --ordering-key, --whole and --json need a file of messages")
	}
	return nil
}

// A preview shows what one subscription makes of a message.
type preview struct {
	subscription config.Subscription
	*destination.Preview
}

func (c checkCommand) Run(ctx context.Context) error {
	cfg, err := loadSettings()
	if err != nil {
		return err
	}
	previews, err := openPreviews(ctx, cfg)
	for _, p := range previews {
		defer p.Close()
	}
	if err != nil {
		return err
	}
	out := bufio.NewWriter(os.Stdout)
	err = cfg.Print(out)
	if err == nil && c.File != "" {
		err = c.previewFile(ctx, out, previews)
	}
	return errors.Join(err, out.Flush())
}

func openPreviews(ctx context.Context, cfg *config.Config) ([]preview, error) {
	var previews []preview
	var faults []error
	for _, sub := range cfg.Subscriptions {
		if !rules.HasDestination(sub.Subscription) {
			continue
		}
		opened, err := destination.OpenPreview(ctx, cfg, sub)
		if err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", sub.Name, err))
			continue
		}
		previews = append(previews, preview{sub, opened})
	}
	return previews, errors.Join(faults...)
}

func (c checkCommand) previewFile(ctx context.Context, out io.Writer, previews []preview) error {
	if len(previews) == 0 {
		return errors.New("no subscription has a destination to preview; set one, such as SIDEPOST_PUSH_ENDPOINT")
	}
	input, err := openInput(c.File)
	if err != nil {
		return err
	}
	defer input.Close()

	var total, refused int
	err = c.eachMessage(input, func(number int, given message.Message) error {
		for _, p := range previews {
			m := given
			m.ID, m.PublishTime = strconv.Itoa(number), time.Now()
			if p.subscription.DeadLetterPolicy != nil {
				m.Attempt = 1
			}
			total++
			text, err := p.Show(ctx, m)
			if err != nil {
				refused++
				text = "Refused: " + err.Error()
			}
			if _, err := fmt.Fprintf(out, "\nLine %d, for %s\n%s\n", number, p.subscription.Name, terminal.Text(strings.TrimRight(text, "\r\n"))); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil && refused > 0 {
		return fmt.Errorf("%d of %d deliveries would be refused", refused, total)
	}
	return err
}
