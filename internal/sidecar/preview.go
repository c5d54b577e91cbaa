package sidecar

import (
	"context"
	"log/slog"

	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/message"
)

// Preview returns a function that shows the request, row or record that a
// message would become on its way to sub's destination, or why it would not.
// It delivers nothing.
func Preview(_ context.Context, cfg *config.Config, sub config.Subscription) (func(*message.Message) (string, error), error) {
	signer, _, err := newSigner(cfg, 0)
	if err != nil {
		return nil, err
	}
	d := &destinations{cfg: cfg, signer: signer, log: slog.New(slog.DiscardHandler)}
	dest, err := d.open(sub, declaredTopic(cfg, sub.GetTopic()))
	if err != nil {
		return nil, err
	}
	return dest.preview, nil
}
