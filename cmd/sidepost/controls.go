package main

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/sidepost/sidepost/internal/terminal"
	"github.com/sidepost/sidepost/sidecar/report"
)

type pauseCommand struct{ subscriptionArgument }

func (pauseCommand) Help() string {
	return `Running deliveries finish, a redrive ends, and clients that pull get nothing. Publishing goes on, and so does retention. The pause outlasts a restart.

Example:

	sidepost pause orders-app`
}

func (c pauseCommand) Run(ctx context.Context, admin *listener) error {
	effect, err := ask[report.Effect](ctx, admin, "pause", c.request())
	switch {
	case err != nil:
		return err
	case effect.Messages > 0:
		return say("%s is paused, but for %s being delivered", effect.Subscription, counted(effect.Messages, "message"))
	default:
		return say("%s is paused", effect.Subscription)
	}
}

type resumeCommand struct{ subscriptionArgument }

func (resumeCommand) Help() string { return "Example:\n\n\tsidepost resume orders-app" }

func (c resumeCommand) Run(ctx context.Context, admin *listener) error {
	effect, err := ask[report.Effect](ctx, admin, "resume", c.request())
	if err != nil {
		return err
	}
	return say("%s is resumed", effect.Subscription)
}

type seekFlags struct {
	subscriptionArgument
	consentFlag
	DryRun bool `help:"Only count them."`
}

// seek counts, asks, and then acts on no message that has come since the count.
func (f seekFlags) seek(ctx context.Context, admin *listener, verb, done string, request report.Request) error {
	request.DryRun = true
	effect, err := ask[report.Effect](ctx, admin, verb, request)
	switch {
	case err != nil:
		return err
	case f.DryRun:
		return say("Would %s %s", verb, affected(effect))
	case effect.Messages == 0:
		return say("%s %s", done, affected(effect))
	}
	if err := f.confirm(verb + " " + affected(effect)); err != nil {
		return err
	}
	request.DryRun, request.Until = false, effect.Until
	if effect, err = ask[report.Effect](ctx, admin, verb, request); err != nil {
		return err
	}
	return say("%s %s", done, affected(effect))
}

func affected(e report.Effect) string {
	text := counted(e.Messages, "message") + " of " + e.Subscription
	if e.AtMost && e.Messages > 0 {
		return "up to " + text
	}
	return text
}

type purgeCommand struct{ seekFlags }

func (purgeCommand) Help() string {
	return `It acks every message that is waiting or being delivered, for this subscription alone. Dead letters stay. It asks first on a terminal, and needs --yes elsewhere.

Example:

	sidepost purge orders-app --dry-run
	sidepost purge orders-app --yes`
}

func (c purgeCommand) Run(ctx context.Context, admin *listener) error {
	return c.seek(ctx, admin, "purge", "Purged", c.request())
}

type replayCommand struct {
	seekFlags
	Since moment `required:"" placeholder:"TIME" help:"When they were published at the earliest: an age such as 1h, or an RFC 3339 time."`
}

func (replayCommand) Help() string {
	return `It brings back the acked messages that the subscription or its topic retains. Unlike a seek, it keeps the older messages that are waiting. Deliveries under way are cancelled and made again. It asks first on a terminal.

Example:

	sidepost replay orders-app --since 1h`
}

func (c replayCommand) Run(ctx context.Context, admin *listener) error {
	request := c.request()
	request.Since = time.Time(c.Since)
	c.Yes = c.Yes || !terminal.Is(os.Stdin) // it destroys nothing
	return c.seek(ctx, admin, "replay", "Replayed", request)
}

type reloadCommand struct{}

func (reloadCommand) Help() string {
	return `The sidecar reads SIDEPOST_CONFIG and the files of its schemas and transforms again, as on SIGHUP. A bad file changes nothing. Variables take a restart.

Example:

	sidepost check && sidepost reload`
}

func (reloadCommand) Run(ctx context.Context, admin *listener) error {
	reloaded, err := ask[report.Reloaded](ctx, admin, "reload", report.Request{})
	if err != nil {
		return err
	}
	if len(reloaded.Changes) == 0 {
		return say("Nothing has changed")
	}
	return say("%s", strings.Join(reloaded.Changes, "\n"))
}
