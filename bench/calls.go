package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/encoding/protojson"
)

// call is one way to publish or to receive.
type call struct {
	name        string
	count       int
	exactlyOnce bool
	measure     measureCall
}

type measureCall func(ctx context.Context, r rig, count int) (result, error)

// calls measures each way to publish and to receive, on a new broker.
func (s session) calls(ctx context.Context, programs []program) error {
	many, batch := s.usualCount(), batchOf(len(s.order))
	few := min(many, 10_000)
	fmt.Printf("\ncalls, %d bytes: median of %d; batches of %d; %d requests in flight, or one command, whose own CPU counts too\n", len(s.order), s.runs, batch, publishRequests)
	fmt.Printf("%-28s %9s %9s %11s\n", "call", "messages", "msgs/s", "CPU µs/msg")
	for _, c := range []call{
		{"gRPC publish, singly", few, false, publishing(1, publishRequests, rig.publishGRPC)},
		{"gRPC publish, batched", many, false, publishing(batch, publishRequests, rig.publishGRPC)},
		{"REST publish, singly", few, false, publishing(1, publishRequests, rig.publishREST)},
		{"REST publish, batched", many, false, publishing(batch, publishRequests, rig.publishREST)},
		{"command, singly", min(many, 20), false, publishingByCommand(1)},
		{"command, all at once", many, false, publishingByCommand(many)},
		{"Pull", many, false, receiving(rig.pull)},
		{"Pull, exactly-once", many, true, receiving(rig.pull)},
		{"StreamingPull", many, false, receiving(rig.stream)},
		{"StreamingPull, exactly-once", many, true, receiving(rig.stream)},
	} {
		results := make([]result, s.runs)
		for round := range results {
			err := s.inFolder(func(dir string) error {
				return s.withRig(ctx, programs[0], dir, func(ctx context.Context, r rig) (err error) {
					if err = r.createAll(ctx, &pubsubpb.Subscription{Name: subscription, Topic: topic, EnableExactlyOnceDelivery: c.exactlyOnce}); err == nil {
						results[round], err = c.measure(ctx, r, c.count)
					}
					return err
				})
			})
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
		m := summarize(results)
		if c.exactlyOnce && m.duplicates > 0 {
			return fmt.Errorf("%s: %d messages arrived twice", c.name, m.duplicates)
		}
		fmt.Printf("%-28s %9d %9.0f %11.2f\n", c.name, c.count, m.rate, m.cpu)
	}
	return nil
}

// publishing measures send, and then checks that every message can be received.
func publishing(batch, inFlight int, send func(rig, context.Context, *pubsubpb.PublishRequest) error) measureCall {
	return func(ctx context.Context, r rig, count int) (result, error) {
		measured, err := r.measure(count, func() error {
			return inBatches(ctx, count, batch, inFlight, func(ctx context.Context, first, size int) error {
				return send(r, ctx, r.request(first, size, ""))
			})
		})
		if err != nil {
			return result{}, err
		}
		return measured, r.drain(ctx, subscription, count)
	}
}

func publishingByCommand(batch int) measureCall {
	return func(ctx context.Context, r rig, count int) (result, error) {
		var own time.Duration
		measured, err := publishing(batch, 1, func(r rig, ctx context.Context, request *pubsubpb.PublishRequest) error {
			lines := make([][]byte, len(request.GetMessages()))
			for i, m := range request.GetMessages() {
				lines[i] = m.GetData()
			}
			_, cpu, err := r.command(ctx, bytes.Join(lines, []byte("\n")), "publish", topic)
			own += cpu
			return err
		})(ctx, r, count)
		measured.cpu += float64(own.Microseconds()) / float64(count)
		return measured, err
	}
}

func (r rig) publishGRPC(ctx context.Context, request *pubsubpb.PublishRequest) error {
	_, err := pubsubpb.NewPublisherClient(r.client).Publish(ctx, request)
	return err
}

var restClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: publishRequests}}

func (r rig) publishREST(ctx context.Context, request *pubsubpb.PublishRequest) error {
	body, err := protojson.Marshal(&pubsubpb.PublishRequest{Messages: request.GetMessages()})
	if err != nil {
		return err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+r.address+"/v1/"+topic+":publish", bytes.NewReader(body))
	if err != nil {
		return err
	}
	post.Header.Set("Content-Type", "application/json")
	response, err := restClient.Do(post)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, answer)
	}
	return err
}

// receiving publishes a backlog, and measures how receive drains it.
func receiving(receive func(rig, context.Context, *ledger) error) measureCall {
	return func(ctx context.Context, r rig, count int) (result, error) {
		if err := r.client.publish(ctx, r.order, count); err != nil {
			return result{}, err
		}
		l := newLedger(r.order, count)
		measured, err := r.measure(count, func() error { return receive(r, ctx, l) })
		measured.duplicates = l.duplicates.Load()
		return measured, err
	}
}

func (r rig) stream(ctx context.Context, l *ledger) error { return drainChecked(ctx, r.client, l) }

func (r rig) pull(ctx context.Context, l *ledger) error {
	return drainChecked(ctx, puller{r.client}, l)
}

// puller drains by Pull and Acknowledge, one call at a time.
type puller struct{ pubsubClient }

func (p puller) drain(ctx context.Context, l *ledger) error {
	client := pubsubpb.NewSubscriberClient(p)
	for l.unacked.Load() > 0 {
		response, err := client.Pull(ctx, &pubsubpb.PullRequest{Subscription: p.subscription, MaxMessages: 1000})
		if err != nil {
			return err
		}
		var ids []string
		for _, m := range response.GetReceivedMessages() {
			l.consume(m.GetMessage().GetData())
			ids = append(ids, m.GetAckId())
		}
		if len(ids) == 0 {
			continue
		}
		if _, err := client.Acknowledge(ctx, &pubsubpb.AcknowledgeRequest{Subscription: p.subscription, AckIds: ids}); err != nil {
			return err
		}
	}
	return nil
}
