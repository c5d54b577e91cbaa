package push

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/sidepost/sidepost/internal/redact"
	"github.com/sidepost/sidepost/proxy"
)

// Ready returns nil if one GET of the ready URL gives 2xx, or if there is no
// such URL. Otherwise it returns a *proxy.Outage.
func (s *Sink) Ready(ctx context.Context) error {
	if s.readyURL == "" {
		return nil
	}
	if err := s.probe(ctx); err != nil {
		return &proxy.Outage{State: proxy.StateNotReady, Err: fmt.Errorf("GET %s: %w", redact.URL(s.readyURL), err)}
	}
	return nil
}

func (s *Sink) probe(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.readyURL, http.NoBody)
	if err != nil {
		return withoutURL(err)
	}
	response, err := s.readyClient.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return errors.New(statusName(response.StatusCode))
	}
	return nil
}

// withoutURL drops the URL, secrets and all, that net/url and net/http put in errors.
func withoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
