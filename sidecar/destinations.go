package sidecar

import (
	"context"
	"errors"
	"slices"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/sinks/bigquery"
	"github.com/sidepost/sidepost/sinks/push"
	"github.com/sidepost/sidepost/sinks/storage"
	"github.com/sidepost/sidepost/sinks/topicschema"
)

// A destination is a sink, with what the sidecar needs of it beside delivering.
type destination struct {
	proxy.Sink
	close func() error
	// preview shows what a message would become.
	preview func(context.Context, *message.Message) (string, error)
	// check looks at the destination without delivering. It is nil for push.
	check func(context.Context) error
	// dropped counts the fields or headers left out of messages, and may be nil.
	dropped func() uint64
	// ready is nil unless the destination has a readiness check.
	ready func(context.Context) error
}

// checkTimeout bounds the look at a destination before it is accepted.
const checkTimeout = 5 * time.Second

// verify runs check, and makes any failure a *proxy.Outage.
func (d *destination) verify(ctx context.Context) error {
	if d.check == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := d.check(ctx)
	if _, named := errors.AsType[*proxy.Outage](err); err != nil && !named {
		return &proxy.Outage{State: proxy.StateUnavailable, Err: err}
	}
	return err
}

// destinations makes the sink that a subscription asks for.
type destinations struct {
	cfg    *config.Config
	signer auth.Signer
}

// newSigner returns who signs push tokens, and the same as an issuer if that is this process.
func newSigner(cfg *config.Config, healthPort int) (auth.Signer, *auth.Issuer, error) {
	if cfg.OIDCSigner == config.SignerGoogle {
		return auth.Google{}, nil, nil
	}
	issuer, err := auth.NewIssuer(auth.IssuerOptions{URL: cfg.Issuer(healthPort), KeyFile: cfg.OIDCKeyFile, DataDir: cfg.DataDir})
	return issuer, issuer, err
}

var errBorrowedCredentials = errors.New("this destination needs the process's Google credentials, which serve only declared subscriptions; " +
	"declare it in the variables or the file, or set SIDEPOST_API_MAY_USE_CREDENTIALS")

// open touches no network.
func (d *destinations) open(sub config.Subscription, schemas topicschema.Topic) (*destination, error) {
	if d.needsCredentials(sub.Subscription) && !d.mayUseCredentials(sub.Subscription) {
		return nil, errBorrowedCredentials
	}
	switch {
	case sub.GetBigqueryConfig() != nil:
		return d.openBigQuery(sub, schemas)
	case sub.GetCloudStorageConfig() != nil:
		return d.openStorage(sub, schemas)
	default:
		return d.openPush(sub)
	}
}

func (d *destinations) needsCredentials(s *pubsubpb.Subscription) bool {
	if s.GetBigqueryConfig() != nil {
		return d.cfg.BigQueryDir == "" && d.cfg.BigQueryEmulatorHost == ""
	}
	if s.GetCloudStorageConfig() != nil {
		return d.cfg.CloudStorageDir == "" && d.cfg.StorageEmulatorHost == ""
	}
	return s.GetPushConfig().GetOidcToken() != nil && d.cfg.OIDCSigner == config.SignerGoogle
}

func (d *destinations) mayUseCredentials(s *pubsubpb.Subscription) bool {
	return d.cfg.APIMayUseCredentials || slices.ContainsFunc(d.cfg.Subscriptions, func(declared config.Subscription) bool {
		return declared.GetName() == s.GetName() && rules.SameDestination(declared.Subscription, s)
	})
}

func (d *destinations) openPush(sub config.Subscription) (*destination, error) {
	delivery := sub.Delivery
	sink, err := push.New(push.Options{
		Subscription:   sub.GetName(),
		Topic:          sub.GetTopic(),
		Config:         sub.GetPushConfig(),
		Signer:         d.signer,
		Timeout:        delivery.EffectivePushTimeout(sub.Subscription, d.cfg.Source.Kind),
		MaxConcurrency: delivery.PushMaxConcurrency,
		CloudEvents:    delivery.PushCloudEvents,
		ReadyURL:       delivery.PushReadyURL,
		CAFile:         delivery.PushCAFile,
		CertFile:       delivery.PushCertFile,
		KeyFile:        delivery.PushKeyFile,
	})
	if err != nil {
		return nil, err
	}
	dest := &destination{
		Sink:    sink,
		close:   sink.Close,
		preview: func(_ context.Context, m *message.Message) (string, error) { return sink.Preview(m), nil },
		dropped: sink.SkippedHeaders,
	}
	if delivery.PushReadyURL != "" {
		dest.ready = sink.Ready
	}
	return dest, nil
}

func (d *destinations) openBigQuery(sub config.Subscription, schemas topicschema.Topic) (*destination, error) {
	sink, err := bigquery.New(bigquery.Options{
		Subscription: sub.GetName(),
		Config:       sub.GetBigqueryConfig(),
		Schemas:      schemas,
		Dir:          d.cfg.BigQueryDir,
		EmulatorHost: d.cfg.BigQueryEmulatorHost,
	})
	if err != nil {
		return nil, err
	}
	return &destination{Sink: sink, close: sink.Close, preview: sink.Preview, check: sink.Check, dropped: sink.DroppedFields}, nil
}

func (d *destinations) openStorage(sub config.Subscription, schemas topicschema.Topic) (*destination, error) {
	sink, err := storage.New(storage.Options{
		Subscription: sub.GetName(),
		Config:       sub.GetCloudStorageConfig(),
		Schemas:      schemas,
		Dir:          d.cfg.CloudStorageDir,
		EmulatorHost: d.cfg.StorageEmulatorHost,
	})
	if err != nil {
		return nil, err
	}
	return &destination{Sink: sink, close: sink.Close, preview: sink.Preview, check: sink.Check}, nil
}
