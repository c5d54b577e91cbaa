package config

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"reflect"
	"strconv"
	"strings"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	"github.com/sidepost/sidepost/internal/redact"
	"github.com/sidepost/sidepost/internal/units"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/capability"
)

// Print writes the settings with their defaults and without secrets: first
// the variables, then each resource in the file's shape.
func (c *Config) Print(w io.Writer) error {
	var p printer
	c.printVariables(&p)
	for _, s := range c.Schemas {
		p.heading("Schema " + s.Name)
		p.line("  ", "type: %v", s.Type)
		p.line("  ", "definition: %d bytes", len(s.Definition))
		if s.RevisionId != "" {
			p.line("  ", "revisionId: %s", s.RevisionId)
		}
	}
	for _, t := range c.Topics {
		p.heading("Topic " + t.Name)
		t = proto.CloneOf(t)
		t.Name = ""
		p.message("  ", t)
	}
	for _, s := range c.Subscriptions {
		c.printSubscription(&p, s)
	}
	if p.err != nil {
		return p.err
	}
	_, err := io.WriteString(w, p.String())
	return err
}

func (c *Config) printVariables(p *printer) {
	shown := *c
	if shown.APIToken != "" {
		shown.APIToken = redact.Mask
	}
	if c.OIDCSigner == SignerLocal {
		_, port, _ := net.SplitHostPort(c.HealthAddress)
		number, _ := strconv.Atoi(port) // Load has checked it
		shown.OIDCIssuer = c.Issuer(number)
	}
	p.line("", "Settings")
	variable := func(name, value string) { p.line("  ", "%s=%s", prefix+name, value) }
	eachValue(shown, processVariables, variable)
	eachValue(c.Delivery, deliveryVariables, variable)
	if c.PubSubEmulatorHost != "" && !c.Source.Has(capability.Managed) {
		p.line("  ", "PUBSUB_EMULATOR_HOST=%s", redact.URL(c.PubSubEmulatorHost))
	}
	if c.StorageEmulatorHost != "" {
		p.line("  ", "STORAGE_EMULATOR_HOST=%s", redact.URL(c.StorageEmulatorHost))
	}
}

// Redacted returns a copy of s without the secrets that its URLs may hold.
func Redacted(s *pubsubpb.Subscription) *pubsubpb.Subscription {
	s = proto.CloneOf(s)
	if push := s.GetPushConfig(); push.GetPushEndpoint() != "" {
		push.PushEndpoint = redact.URL(push.PushEndpoint)
		if token := push.GetOidcToken(); strings.Contains(token.GetAudience(), "://") {
			token.Audience = redact.URL(token.Audience)
		}
	}
	return s
}

func (c *Config) printSubscription(p *printer, s Subscription) {
	p.heading("Subscription " + s.Name)
	shown := Redacted(s.Subscription)
	shown.Name, shown.State = "", pubsubpb.Subscription_STATE_UNSPECIFIED
	guarantee := c.Guarantee(s)
	pushes := shown.GetPushConfig().GetPushEndpoint() != ""
	if pushes {
		s.Delivery.PushTimeout = s.Delivery.EffectivePushTimeout(s.Subscription, c.Source.Kind)
	} else {
		shown.PushConfig = nil
	}
	s.Delivery.ExportGuarantee = ""
	if exports.applies(s) {
		s.Delivery.ExportGuarantee = guarantee
	}
	// These would read ACTIVE, though no destination has been tried.
	if shown.BigqueryConfig != nil {
		shown.BigqueryConfig.State = pubsubpb.BigQueryConfig_STATE_UNSPECIFIED
	}
	if shown.CloudStorageConfig != nil {
		shown.CloudStorageConfig.State = pubsubpb.CloudStorageConfig_STATE_UNSPECIFIED
	}
	p.message("  ", shown)
	if rules.HasDestination(shown) {
		p.line("  ", "delivery:")
		eachValue(s.Delivery, deliveryVariables, func(name, value string) {
			if (pushes || !strings.HasPrefix(name, "PUSH_")) && (writesFiles.applies(s) || !strings.HasPrefix(name, "CLOUD_STORAGE_")) {
				p.line("    ", "%s: %s", camel(name), value)
			}
		})
	}
	if s.Upstream != nil {
		p.line("  ", "upstream: # applied by Google Pub/Sub, not again by Sidepost")
		p.message("    ", s.Upstream)
	}
}

// eachValue visits the variables of settings that have a value or a default.
func eachValue[T Config | Delivery](settings T, variables []variable, visit func(name, value string)) {
	for _, v := range variables {
		field := reflect.ValueOf(settings).FieldByIndex(v.Index)
		if field.IsZero() && field.Kind() != reflect.Bool && (field.Kind() == reflect.String || v.defaultValue() == "") {
			continue
		}
		text := fmt.Sprint(field.Interface())
		switch value := field.Interface().(type) {
		case time.Duration:
			text = units.FormatDuration(value)
		case slog.Level:
			text = strings.ToLower(text)
		case string:
			if strings.HasSuffix(v.name, "_URL") {
				text = redact.URL(value)
			}
		}
		visit(v.name, text)
	}
}

// String returns the source as its variable spells it, without credentials.
func (s Source) String() string {
	if len(s.NATSURLs) == 0 {
		return string(s.Kind)
	}
	urls := make([]string, len(s.NATSURLs))
	for i, u := range s.NATSURLs {
		urls[i] = redact.URL(u)
	}
	return strings.Join(urls, ",")
}

type printer struct {
	strings.Builder
	err error
}

func (p *printer) heading(text string) { p.line("", "\n%s", text) }

func (p *printer) line(indent, format string, args ...any) {
	p.WriteString(indent + fmt.Sprintf(format, args...) + "\n")
}

func (p *printer) message(indent string, m proto.Message) {
	if proto.Size(m) == 0 {
		return
	}
	text, err := protojson.Marshal(m)
	if err == nil {
		text, err = yaml.JSONToYAML(text)
	}
	if err != nil {
		p.err = fmt.Errorf("print the settings: %w", err)
	}
	for line := range strings.Lines(string(text)) {
		p.WriteString(indent + line)
	}
}
