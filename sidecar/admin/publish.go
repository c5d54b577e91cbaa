package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/sidecar/report"
)

const (
	// keptPublishes is far more than people at consoles repeat.
	keptPublishes  = 256
	publishTimeout = 30 * time.Second
)

// publishes remembers the last requests that stored a message.
type publishes struct {
	mu   sync.Mutex
	last [keptPublishes]struct{ requestID, messageID string }
	next int
}

// once calls store unless the request has succeeded before. Calls take turns.
func (p *publishes) once(requestID string, store func() ([]string, error)) (messageID string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, done := range p.last {
		if done.requestID == requestID {
			return done.messageID, nil
		}
	}
	ids, err := store()
	if err != nil {
		return "", err
	}
	p.last[p.next].requestID, p.last[p.next].messageID = requestID, ids[0]
	p.next = (p.next + 1) % keptPublishes
	return ids[0], nil
}

func (s *server) publish(r *http.Request) (report.Published, error) {
	var p report.Publish
	if err := json.NewDecoder(r.Body).Decode(&p); err != nil {
		return report.Published{}, err
	}
	// It goes on without its caller, whose repeat must find the result.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), publishTimeout)
	defer cancel()
	id, err := s.published.once(cmp.Or(p.RequestID, rand.Text()), func() ([]string, error) {
		m := message.Message{Data: []byte(p.Text), Attributes: message.FromMap(p.Attributes), OrderingKey: p.OrderingKey}
		return s.Backend.Publish(ctx, resource.Name(resource.Topic, s.Backend.Settings().Project, p.Topic), []message.Message{m})
	})
	return report.Published{ID: id}, err
}
