package sidecar

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"unicode/utf8"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/sidecar/report"
)

// How many messages the console is shown, and how much of each.
const (
	peekMessages = 20
	peekBytes    = 2048
)

func (s *Sidecar) peek(r *http.Request) ([]report.Message, error) {
	name, dead, err := s.named(r)
	if err != nil {
		return nil, err
	}
	from, letters := name, r.FormValue("dead") != ""
	if letters {
		from = dead
		if from == "" {
			return nil, errors.New("the subscription has no dead-letter topic")
		}
	}
	if reason := s.cfg.Source.Kind.WhyNot(capability.Peek); reason != "" {
		return nil, errors.New(reason)
	}
	queue, err := s.backend.Subscription(from)
	if err != nil {
		return nil, err
	}
	shown := []report.Message{}
	for browser, more := queue.Browse(0), true; more && len(shown) < peekMessages && r.Context().Err() == nil; {
		more, err = browser.Next(func(m *message.Message, _ uint64) bool {
			if !letters || deadletter.From(m, name) {
				shown = append(shown, show(m))
			}
			return len(shown) < peekMessages
		})
	}
	return shown, err
}

// show copies the start of a message.
func show(whole *message.Message) report.Message {
	m := *whole
	m.Data = m.Data[:min(len(m.Data), peekBytes)]
	m = m.Clone()
	shown := report.Message{
		ID: m.ID, PublishTime: m.PublishTime, Attributes: m.Attributes.Map(), OrderingKey: m.OrderingKey, Failures: m.Attempt - 1,
		Size: len(whole.Data), Binary: !utf8.Valid(whole.Data), Truncated: len(whole.Data) > peekBytes,
		Text: strings.ToValidUTF8(string(m.Data), ""),
	}
	if shown.Binary {
		shown.Text = base64.StdEncoding.EncodeToString(m.Data)
	}
	return shown
}

func (s *Sidecar) publishText(r *http.Request) (report.Published, error) {
	var p report.Publish
	if err := json.NewDecoder(r.Body).Decode(&p); err != nil {
		return report.Published{}, err
	}
	ids, err := s.Publish(r.Context(), p.Topic, &pubsubpb.PubsubMessage{Data: []byte(p.Text), Attributes: p.Attributes, OrderingKey: p.OrderingKey})
	return report.Published{ID: strings.Join(ids, "")}, err
}
