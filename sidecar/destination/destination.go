// Package destination makes the sink that a subscription asks for.
package destination

import (
	"context"
	"errors"
	"log/slog"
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
	"github.com/sidepost/sidepost/sinks/storage/format"
	"github.com/sidepost/sidepost/sinks/topicschema"
)

// A Destination is a sink, with what the sidecar needs of it beside delivering.
type Destination struct {
	proxy.Sink
	// Settler is nil for push.
	Settler proxy.Settler
	Close   func() error
	// Check looks at the destination without delivering. It is nil for push.
	Check func(context.Context) error
	// Reach finds out without a message whether an outage may be over.
	Reach func(context.Context) error
	// Ready is nil unless the destination has a readiness check.
	Ready func(context.Context) error
	// Dropped counts the fields or headers left out of messages, and may be nil.
	Dropped func() uint64
	// fits is the part of Check that only reads. It is nil for push.
	fits func(context.Context) error
	// preview shows what a message would become.
	preview func(context.Context, *message.Message) (string, error)
}

// checkTimeout bounds the look at a destination before it is accepted.
const checkTimeout = 5 * time.Second

// Verify runs Check, and makes any failure a *proxy.Outage.
func (d *Destination) Verify(ctx context.Context) error {
	if d.Check == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := d.Check(ctx)
	if _, named := errors.AsType[*proxy.Outage](err); err != nil && !named {
		return &proxy.Outage{State: proxy.StateUnavailable, Err: err}
	}
	return err
}

// An Opener opens destinations.
type Opener struct {
	Config *config.Config
	Signer auth.Signer
	// Connections, if set, limits those of all the push destinations.
	Connections *push.Connections
}

// NewSigner returns who signs push tokens, and the same as an issuer if that is this process.
func NewSigner(cfg *config.Config, healthPort int, log *slog.Logger) (auth.Signer, *auth.Issuer, error) {
	if cfg.OIDCSigner == config.SignerGoogle {
		return auth.Google{}, nil, nil
	}
	issuer, err := auth.NewIssuer(auth.IssuerOptions{URL: cfg.Issuer(healthPort), KeyFile: cfg.OIDCKeyFile, DataDir: cfg.DataDir, Log: log})
	return issuer, issuer, err
}

// ErrBorrowedCredentials keeps a caller of the API from acting as the process at Google.
var ErrBorrowedCredentials = errors.New("this destination needs the process's Google credentials, which serve only declared subscriptions; " +
	"declare it in the variables or the file, or set SIDEPOST_API_MAY_USE_CREDENTIALS")

// Open touches no network.
func (o *Opener) Open(sub config.Subscription, schemas topicschema.Topic) (*Destination, error) {
	if o.needsCredentials(sub.Subscription) && !o.mayUseCredentials(sub.Subscription) {
		return nil, ErrBorrowedCredentials
	}
	return o.Reopen(sub, schemas)
}

// Reopen is Open for a destination that was allowed when a batch was sent to it.
func (o *Opener) Reopen(sub config.Subscription, schemas topicschema.Topic) (*Destination, error) {
	switch {
	case sub.GetBigqueryConfig() != nil:
		return o.openBigQuery(sub, schemas)
	case sub.GetCloudStorageConfig() != nil:
		return o.openStorage(sub, schemas)
	default:
		return o.openPush(sub)
	}
}

func (o *Opener) needsCredentials(s *pubsubpb.Subscription) bool {
	if s.GetBigqueryConfig() != nil {
		return o.Config.BigQueryDir == "" && o.Config.BigQueryEmulatorHost == ""
	}
	if s.GetCloudStorageConfig() != nil {
		return o.Config.CloudStorageDir == "" && o.Config.StorageEmulatorHost == ""
	}
	return s.GetPushConfig().GetOidcToken() != nil && o.Config.OIDCSigner == config.SignerGoogle
}

func (o *Opener) mayUseCredentials(s *pubsubpb.Subscription) bool {
	return o.Config.APIMayUseCredentials || slices.ContainsFunc(o.Config.Subscriptions, func(declared config.Subscription) bool {
		return declared.GetName() == s.GetName() && rules.SameDestination(declared.Subscription, s)
	})
}

func (o *Opener) openPush(sub config.Subscription) (*Destination, error) {
	delivery := sub.Delivery
	sink, err := push.New(push.Options{
		Subscription:   sub.GetName(),
		Topic:          sub.GetTopic(),
		Config:         sub.GetPushConfig(),
		Signer:         o.Signer,
		Timeout:        delivery.EffectivePushTimeout(sub.Subscription, o.Config.Source.Kind),
		Connections:    o.Connections,
		MinConcurrency: delivery.PushMinConcurrency,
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
	dest := &Destination{
		Sink:    sink,
		Close:   sink.Close,
		Reach:   sink.Reach,
		preview: func(_ context.Context, m *message.Message) (string, error) { return sink.Preview(m), nil },
		Dropped: sink.SkippedHeaders,
	}
	if delivery.PushReadyURL != "" {
		dest.Ready = sink.Ready
	}
	return dest, nil
}

func (o *Opener) openBigQuery(sub config.Subscription, schemas topicschema.Topic) (*Destination, error) {
	sink, err := bigquery.New(bigquery.Options{
		Subscription:   sub.GetName(),
		Config:         sub.GetBigqueryConfig(),
		Schemas:        schemas,
		Ordered:        sub.GetEnableMessageOrdering(),
		Base64Decimals: sub.Delivery.Base64Decimals,
		Endpoint:       o.Config.BigQueryEndpoint,
		Dir:            o.Config.BigQueryDir,
		DeriveColumns:  o.Config.Emulator,
		EmulatorHost:   o.Config.BigQueryEmulatorHost,
	})
	if err != nil {
		return nil, err
	}
	return &Destination{Sink: sink, Settler: sink, Close: sink.Close, preview: sink.Preview, Check: sink.Check, Reach: sink.Check, fits: sink.Check, Dropped: sink.DroppedFields}, nil
}

func (o *Opener) openStorage(sub config.Subscription, schemas topicschema.Topic) (*Destination, error) {
	d := sub.Delivery
	sink, err := storage.New(storage.Options{
		Subscription: sub.GetName(),
		Config:       sub.GetCloudStorageConfig(),
		Format:       format.Options{Parquet: d.Parquet(), Columns: d.FileColumns, Base64Decimals: d.Base64Decimals, Compression: d.FileCompression},
		Partitioning: storage.Partitioning{By: d.FilePartitionBy, Attribute: d.FilePartitionAttribute},
		Schemas:      schemas,
		Endpoint:     o.Config.CloudStorageEndpoint,
		Dir:          o.Config.CloudStorageDir,
		EmulatorHost: o.Config.StorageEmulatorHost,
	})
	if err != nil {
		return nil, err
	}
	return &Destination{Sink: sink, Settler: sink, Close: sink.Close, preview: sink.Preview, Check: sink.Check, Reach: sink.Check, fits: sink.CheckFormat}, nil
}
