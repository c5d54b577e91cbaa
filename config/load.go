package config

import (
	"errors"
	"io"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
)

// Load reads the settings from environ, in the form of [os.Environ], and the
// files it names. Its error is a [Faults]. It calls credentialsProject, which
// may be nil, only on source pubsub when a name needs a project and none is set.
func Load(environ []string, credentialsProject func() (string, error)) (*Config, error) {
	return nil, errors.ErrUnsupported
}

// Rules are the process's settings that decide what a subscription may be.
type Rules struct{ AllowHTTP bool }

// NormalizeSubscription fills in Google's defaults and checks s. Its error is a [Faults].
func (r Rules) NormalizeSubscription(s *pubsubpb.Subscription) error { return errors.ErrUnsupported }

// NormalizeTopic fills in Google's defaults and checks t. Its error is a [Faults].
func NormalizeTopic(t *pubsubpb.Topic) error { return errors.ErrUnsupported }

// Print writes the settings with their defaults and without secrets.
func (c *Config) Print(w io.Writer) error { return errors.ErrUnsupported }
