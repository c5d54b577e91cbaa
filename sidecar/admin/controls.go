package admin

import (
	"errors"

	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/sidecar/report"
)

func (s *server) pause(c *call) (report.Effect, error)  { return s.setPaused(c, "pause", true) }
func (s *server) resume(c *call) (report.Effect, error) { return s.setPaused(c, "resume", false) }

func (s *server) setPaused(c *call, action string, on bool) (report.Effect, error) {
	name := c.sub.GetName()
	err := s.require(capability.Pause)
	if err == nil {
		err = c.sub.Controls.Pause(on)
	}
	if err != nil {
		return report.Effect{}, err
	}
	s.Deliveries.Reconcile()
	s.audit(c.http, action, "resource", name)
	return report.Effect{Subscription: name, Messages: uint64(s.Deliveries.Running(name))}, nil
}

func (s *server) purge(c *call) (report.Effect, error) {
	return s.seek(c, "purge", func() (uint64, error) { return c.sub.Controls.Purge(c.until, c.DryRun) })
}

func (s *server) replay(c *call) (report.Effect, error) {
	return s.seek(c, "replay", func() (uint64, error) {
		switch {
		case c.Since.IsZero():
			return 0, errors.New("give the time to replay from")
		case !c.sub.GetRetainAckedMessages() && !c.sub.TopicRetains:
			return 0, errors.New("neither the subscription nor its topic retains acked messages, so they are gone; " +
				"for next time, give the topic a messageRetentionDuration or, on the embedded broker, set SIDEPOST_RETAIN_ACKED_MESSAGES=true")
		}
		return c.sub.Controls.Replay(c.Since, c.DryRun)
	})
}

func (s *server) seek(c *call, action string, seek func() (uint64, error)) (report.Effect, error) {
	effect := report.Effect{Subscription: c.sub.GetName(), AtMost: c.sub.GetFilter() != "", Until: c.until}
	err := s.require(capability.Seek)
	if err == nil {
		effect.Messages, err = seek()
	}
	if err == nil && !c.DryRun {
		s.audit(c.http, action, "resource", effect.Subscription, "messages", effect.Messages)
	}
	return effect, err
}
