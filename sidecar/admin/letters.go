package admin

import (
	"errors"
	"fmt"
	"slices"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/rules/filter"
	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/sidecar/backend"
	"github.com/sidepost/sidepost/sidecar/browse"
)

// holderAmong chooses where to read a subscription's dead letters: a pull subscription
// to their topic whose filter passes them, and of several, the one with the topic's ID.
func holderAmong(readers []*pubsubpb.Subscription, owner, topic string) (string, error) {
	if topic == "" {
		return "", fmt.Errorf("%s has no dead-letter topic; if it had one, name the subscription that holds its letters with --from", owner)
	}
	sample := deadletter.Letter(&message.Message{}, owner, 1, deadletter.Cause{})
	var passing, others []string
	for _, reader := range readers {
		f, _ := filter.Parse(reader.GetFilter()) // its broker has accepted it
		switch {
		case rules.HasDestination(reader) || reader.GetDetached():
		case f.Match(sample.Attributes):
			passing = append(passing, reader.GetName())
		default: // its filter may be on the messages' own attributes
			others = append(others, reader.GetName())
		}
	}
	switch usual := config.DeadLetterSubscription(topic); {
	case slices.Contains(passing, usual):
		return usual, nil
	case len(passing) > 0:
		return passing[0], nil
	case len(others) == 1:
		return others[0], nil
	case len(others) > 1:
		return "", fmt.Errorf("several filtered subscriptions read dead-letter topic %s; choose one of %v with --from", topic, others)
	default:
		return "", fmt.Errorf("no pull subscription reads dead-letter topic %s, so no letters wait; create one to keep them", topic)
	}
}

// holderOf returns the subscription that holds a call's dead letters, and whether others' may be there too.
func (s *server) holderOf(c *call) (holder backend.Subscription, shared bool, err error) {
	owner := c.sub.GetName()
	topic, readers := s.Backend.DeadLetterReaders(c.http.Context(), c.sub)
	name := resource.Name(resource.Subscription, resource.Project(owner), c.From)
	if c.From == "" {
		name, err = holderAmong(readers, owner, topic)
	} else if err = resource.Check(resource.Subscription, name); err == nil && name == owner {
		err = errors.New("--from must name the subscription that holds the dead letters, not their own")
	}
	if err == nil {
		holder, err = s.Backend.Subscription(name)
	}
	shared = topic == "" || slices.ContainsFunc(s.Backend.Subscriptions(), func(sub backend.Subscription) bool {
		return sub.GetName() != owner && sub.GetDeadLetterPolicy().GetDeadLetterTopic() == topic
	})
	return holder, shared, err
}

func (s *server) deleteLetters(c *call, out *stream) error {
	c.Dead = true
	if c.DryRun {
		return s.list(c, out)
	}
	holder, selector, err := s.selection(c)
	if err != nil {
		return err
	}
	ctx, release, err := s.jobs.Claim(c.http.Context(), c.sub.GetName())
	if err != nil {
		return err
	}
	defer release()
	reader := holder.Read(ctx)
	out.start(c, holder)
	defer func() {
		s.audit(c.http, "dead delete", "resource", c.sub.GetName(), "from", holder.GetName(), "selectors", c.selectors(), "messages", out.Deleted)
	}()
	return browse.Search(ctx, reader, &selector, &out.Search, func(picked []proxy.Delivery) error {
		leases := make([]proxy.Lease, len(picked))
		for i := range picked {
			leases[i] = picked[i].Lease
		}
		if err := reader.Remove(ctx, leases); err != nil {
			return err
		}
		out.Deleted += uint64(len(leases))
		return out.progress()
	})
}
