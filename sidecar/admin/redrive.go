package admin

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/sidecar/report"
)

func (s *server) redrive(c *call) (report.Redrive, error) {
	c.Dead = true
	if c.DryRun {
		return report.Redrive{}, errors.New("to count dead letters, list them")
	}
	name := c.sub.GetName()
	holder, selector, err := s.selection(c)
	if err != nil {
		return report.Redrive{}, err
	}
	ctx, job, done, err := s.Deliveries.PrepareRedrive(name, holder)
	if err != nil {
		return report.Redrive{}, err
	}
	job.Select = selector
	started, err := s.jobs.Start(ctx, job, holder.GetName(), func(end report.Redrive) {
		defer done()
		s.Log.Info("redrive ended", "subscription", name, "from", end.From, "delivered", end.Delivered, "failed", end.Failed, "error", end.Error)
	})
	if err != nil {
		done()
		return started, err
	}
	s.audit(c.http, "redrive", "resource", name, "from", holder.GetName(), "selectors", c.selectors())
	return started, nil
}

func (s *server) redriveStatus(c *call) (report.Redrive, error) {
	if latest := s.jobs.Latest(c.sub.GetName()); latest != nil {
		return *latest, nil
	}
	return report.Redrive{}, status.Errorf(codes.NotFound, "this process has run no redrive of %s since it started", c.sub.GetName())
}

func (s *server) cancelRedrive(c *call) (report.Redrive, error) {
	name := c.sub.GetName()
	if !s.jobs.Cancel(name, fmt.Errorf("it was cancelled by %s", auth.CallerOf(c.http))) {
		return report.Redrive{}, status.Errorf(codes.NotFound, "no redrive of %s is running", name)
	}
	s.audit(c.http, "cancel redrive", "resource", name)
	return s.redriveStatus(c)
}
