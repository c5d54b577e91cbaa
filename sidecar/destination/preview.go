package destination

import (
	"context"
	"errors"
	"fmt"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/filter"
	"github.com/sidepost/sidepost/rules/schema"
	"github.com/sidepost/sidepost/rules/transform"
	"github.com/sidepost/sidepost/sinks/topicschema"
)

// A Preview shows what messages would become on the way to one subscription's
// destination. It delivers nothing, and reads only a table's schema.
type Preview struct {
	dest     *Destination
	history  schema.History // nil unless the settings give the topic a schema
	encoding pubsubpb.Encoding

	onTopic, onSubscription *transform.Chain
	filter                  *filter.Filter
}

// OpenPreview fails if the destination's settings or a local table cannot be used,
// or if it finds that a table or a format does not fit the subscription.
func OpenPreview(ctx context.Context, cfg *config.Config, sub config.Subscription) (*Preview, error) {
	signer, _, err := NewSigner(cfg, 0, nil)
	if err != nil {
		return nil, err
	}
	topic := cfg.Topic(sub.GetTopic())
	p := &Preview{encoding: topic.GetSchemaSettings().GetEncoding()}
	if declared := cfg.SchemaOf(topic); declared != nil {
		p.history = schema.History{schema.Keep(schema.WithRevisionID(declared))}
	}
	var topicErr, filterErr error
	p.onTopic, topicErr = transform.Compile(topic.GetMessageTransforms())
	p.filter, filterErr = filter.Parse(sub.GetFilter())
	p.onSubscription, err = transform.Compile(sub.GetMessageTransforms())
	if err := errors.Join(topicErr, filterErr, err); err != nil {
		return nil, err
	}
	opener := Opener{Config: cfg, Signer: signer}
	if p.dest, err = opener.Open(sub, fixedSchemas(topic, p.history)); err != nil {
		return nil, err
	}
	if p.dest.fits == nil {
		return p, nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err = p.dest.fits(ctx)
	outage, _ := errors.AsType[*proxy.Outage](err)
	if err != nil && cfg.BigQueryDir != "" && sub.GetBigqueryConfig() != nil || outage != nil && outage.State == proxy.StateSchemaMismatch {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Show returns the request, row or record that m would become, or why it would not.
func (p *Preview) Show(ctx context.Context, m message.Message) (string, error) {
	if keep, err := p.onTopic.Apply(&m); !keep || err != nil {
		return "Dropped by the topic's transforms.", err
	}
	if p.history != nil {
		if err := p.history.Mark(&m, p.encoding); err != nil {
			return "", fmt.Errorf("does not match the topic's schema: %w", err)
		}
	}
	if !p.filter.Match(m.Attributes) {
		return "Dropped by the filter.", nil
	}
	if keep, err := p.onSubscription.Apply(&m); !keep || err != nil {
		return "Dropped by the subscription's transforms.", err
	}
	return p.dest.preview(ctx, &m)
}

// Close closes any connection that Show opened.
func (p *Preview) Close() error { return p.dest.Close() }

// fixedSchemas returns the schemas of a topic whose revisions are all in history.
func fixedSchemas(topic *pubsubpb.Topic, history schema.History) topicschema.Topic {
	return topicschema.New(topicschema.Options{
		Settings: topic.GetSchemaSettings,
		Fetch: func(_ context.Context, name, revisionID string) (*pubsubpb.Schema, error) {
			if kept, ok := history.Find(revisionID); ok {
				return kept.Schema, nil
			}
			return nil, status.Errorf(codes.NotFound, "the settings do not give schema %s", name)
		},
	})
}
