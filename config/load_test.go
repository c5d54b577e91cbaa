package config

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/capability"
)

// env turns "A=1 B=2" into an environment. It adds the prefix, unless a name starts with "$".
func env(settings string) []string {
	var environ []string
	for entry := range strings.SplitSeq(settings, " ") {
		if bare, ok := strings.CutPrefix(entry, "$"); ok {
			environ = append(environ, bare)
		} else {
			environ = append(environ, prefix+entry)
		}
	}
	return environ
}

func mustLoad(t *testing.T, settings string) *Config {
	t.Helper()
	c, err := Load(env(settings), nil)
	if err != nil {
		t.Fatalf("Load(%s):\n%v", settings, err)
	}
	return c
}

// inFolder runs the test in a new folder that holds the files.
func inFolder(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

func fromYAML[M proto.Message](t *testing.T, m M, text string) M {
	t.Helper()
	encoded, err := yaml.YAMLToJSON([]byte(text))
	if err == nil {
		err = protojson.Unmarshal(encoded, m)
	}
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func wantMessage(t *testing.T, got proto.Message, text string) {
	t.Helper()
	if want := fromYAML(t, got.ProtoReflect().New().Interface(), text); !proto.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

// wantFaults checks that err has exactly one line for each of the beginnings.
func wantFaults(t *testing.T, err error, beginnings ...string) {
	t.Helper()
	if _, ok := errors.AsType[rules.Faults](err); !ok {
		t.Fatalf("got %v, want faults %q", err, beginnings)
	}
	lines := strings.Split(err.Error(), "\n")
	missing := slices.ContainsFunc(beginnings, func(beginning string) bool {
		return !slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(strings.TrimPrefix(line, prefix), beginning) })
	})
	if missing || len(lines) != len(beginnings) {
		t.Errorf("got:\n%v\nwant:\n%s", err, strings.Join(beginnings, "\n"))
	}
}

func TestDefaults(t *testing.T) {
	c := mustLoad(t, "TOPIC= ACK_DEADLINE= NO_SUCH_THING=")
	if c.Project != "local" || c.Source.Kind != capability.Embedded || c.APIAddress != "127.0.0.1:8085" || c.OIDCSigner != SignerLocal ||
		c.DrainTimeout != 8*time.Second || c.LogLevel != slog.LevelInfo || c.Delivery != (Delivery{MaxExtension: time.Hour}) ||
		len(c.Topics)+len(c.Subscriptions) != 0 {
		t.Errorf("got %+v", c)
	}
}

func TestProcessVariables(t *testing.T) {
	c := mustLoad(t, "$GOOGLE_CLOUD_PROJECT=shop SOURCE=nats://a:4222,nats://b:4222 DRAIN_TIMEOUT=0 LOG_LEVEL=WARN "+
		"HEALTH_ADDRESS=:0 API_ADDRESS=:8085 API_TOKEN=secret\r MAX_OUTSTANDING_BYTES=10GiB MAX_OUTSTANDING_MESSAGES=010")
	if c.Project != "shop" || c.Source.Kind != capability.JetStream || len(c.Source.NATSURLs) != 2 || c.DrainTimeout != 0 || c.LogLevel != slog.LevelWarn ||
		c.APIToken != "secret" || c.Delivery.MaxOutstandingBytes != 10<<30 || c.Delivery.MaxOutstandingMessages != 10 {
		t.Errorf("got %+v", c)
	}
	if got := c.Issuer(4321); got != "http://localhost:4321" {
		t.Errorf("issuer is %s", got)
	}
}

func TestVariablesDeclareASubscription(t *testing.T) {
	inFolder(t, map[string]string{"udf.yaml": "- javascriptUdf: {functionName: f, code: x}\n  disabled: true"})
	c := mustLoad(t, "PUSH_ENDPOINT=http://localhost/a PUSH_AUTH_SERVICE_ACCOUNT=a@b.test PUSH_AUTH_TOKEN_AUDIENCE=app PUSH_NO_WRAPPER=true "+
		"PUSH_NO_WRAPPER_WRITE_METADATA=true ACK_DEADLINE=2m MESSAGE_RETENTION_DURATION=1d RETAIN_ACKED_MESSAGES=true EXPIRATION_PERIOD=2d "+
		"MESSAGE_FILTER=attributes:a ENABLE_MESSAGE_ORDERING=true DEAD_LETTER_TOPIC=projects/ops/topics/dead MAX_DELIVERY_ATTEMPTS=7 "+
		"MIN_RETRY_DELAY=0 LABELS=a=1,b= MESSAGE_TRANSFORMS_FILE=udf.yaml")
	if len(c.Topics) != 2 || c.Topics[1].Name != "projects/ops/topics/dead" || len(c.Subscriptions) != 2 {
		t.Fatalf("got %v and %v", c.Topics, c.Subscriptions)
	}
	wantMessage(t, c.Subscriptions[0].Subscription, `{name: projects/local/subscriptions/events-sub, topic: projects/local/topics/events,
		pushConfig: {pushEndpoint: "http://localhost/a", oidcToken: {serviceAccountEmail: a@b.test, audience: app}, noWrapper: {writeMetadata: true}},
		ackDeadlineSeconds: 120, messageRetentionDuration: 86400s, retainAckedMessages: true, expirationPolicy: {ttl: 172800s},
		filter: "attributes:a", enableMessageOrdering: true, deadLetterPolicy: {deadLetterTopic: projects/ops/topics/dead, maxDeliveryAttempts: 7},
		retryPolicy: {minimumBackoff: 0s, maximumBackoff: 600s}, labels: {a: "1", b: ""}, state: ACTIVE,
		messageTransforms: [{javascriptUdf: {functionName: f, code: x}, disabled: true}]}`)
	wantMessage(t, c.Subscriptions[1].Subscription, `{name: projects/ops/subscriptions/dead, topic: projects/ops/topics/dead,
		pushConfig: {}, ackDeadlineSeconds: 10, messageRetentionDuration: 2678400s, expirationPolicy: {}, state: ACTIVE}`)
}

func TestVariablesDeclareExports(t *testing.T) {
	inFolder(t, map[string]string{"order.avsc": "\xef\xbb\xbf\"int\""})
	c := mustLoad(t, "BIGQUERY_TABLE=shop.test:p:d.t USE_TOPIC_SCHEMA=true WRITE_METADATA=true DROP_UNKNOWN_FIELDS=true "+
		"BIGQUERY_SERVICE_ACCOUNT_EMAIL=a@b.test SCHEMA_FILE=order.avsc MESSAGE_ENCODING=BINARY")
	wantMessage(t, c.Subscriptions[0].BigqueryConfig,
		`{table: "shop.test:p:d.t", useTopicSchema: true, writeMetadata: true, dropUnknownFields: true, serviceAccountEmail: a@b.test, state: ACTIVE}`)
	wantMessage(t, c.Schemas[0], `{name: projects/local/schemas/events-schema, type: AVRO, definition: '"int"'}`)
	wantMessage(t, c.Topics[0], `{name: projects/local/topics/events, schemaSettings: {schema: projects/local/schemas/events-schema, encoding: BINARY}}`)

	c = mustLoad(t, "CLOUD_STORAGE_BUCKET=files CLOUD_STORAGE_FILE_PREFIX=a/ CLOUD_STORAGE_FILE_SUFFIX=.avro CLOUD_STORAGE_MAX_BYTES=10GiB "+
		"CLOUD_STORAGE_FILE_DATETIME_FORMAT=YYMMDDhhmmss CLOUD_STORAGE_MAX_MESSAGES=1000 CLOUD_STORAGE_OUTPUT_FORMAT=avro CLOUD_STORAGE_WRITE_METADATA=true")
	wantMessage(t, c.Subscriptions[0].CloudStorageConfig, `{bucket: files, filenamePrefix: a/, filenameSuffix: .avro, maxBytes: 10737418240,
		filenameDatetimeFormat: YYMMDDhhmmss, maxMessages: 1000, maxDuration: 300s, avroConfig: {writeMetadata: true}, state: ACTIVE}`)
}

const (
	push     = " PUSH_ENDPOINT=http://localhost/a"
	upstream = "SOURCE=pubsub SUBSCRIPTION=projects/shop/subscriptions/orders"
)

func TestVariableFaults(t *testing.T) {
	for settings, want := range map[string][]string{
		"ACK_DEADLINE=5 LOG_LEVEL=loud DRAIN_TIMEOUT=soon MAX_DISK_BYTES=big LOG_MESSAGE_IDS=yes PUSH_RATE_LIMIT=NaN PUSH_MAX_CONCURRENCY=-1": {
			`ACK_DEADLINE="5": must be from 10s to 10m`, `LOG_LEVEL="loud": must be one of debug`, `DRAIN_TIMEOUT="soon": must be a duration`,
			`MAX_DISK_BYTES="big"`, `LOG_MESSAGE_IDS="yes": must be true or false`, `PUSH_RATE_LIMIT="NaN"`, `PUSH_MAX_CONCURRENCY="-1"`,
		},
		"PUSH_ENDPIONT=x FILTER=x PORT=8080": {
			"PUSH_ENDPIONT: unknown variable; the nearest is SIDEPOST_PUSH_ENDPOINT", "FILTER: unknown variable; the nearest is SIDEPOST_MESSAGE_FILTER", "PORT: unknown",
		},
		"SOURCE=kafka":                                 {`SOURCE="kafka": must be embedded`},
		"$K_SERVICE=app":                               {"SOURCE: must be set on Cloud Run"},
		"PROJECT=a/b TOPIC=orders":                     {`PROJECT="a/b"`},
		"TOPIC=1":                                      {`TOPIC="1": an ID must`},
		"API_ADDRESS=:1 ADMIN_ADDRESS=0.0.0.0:2":       {`API_ADDRESS=":1": is reachable`, `ADMIN_ADDRESS="0.0.0.0:2": is reachable`},
		"HEALTH_ADDRESS=9085":                          {`HEALTH_ADDRESS="9085": must be HOST:PORT`},
		"API_TOKEN=a ALLOW_ANONYMOUS=true":             {`ALLOW_ANONYMOUS="true": has no effect`},
		"TLS_CERT_FILE=absent.pem":                     {`TLS_CERT_FILE="absent.pem": must be a readable file`, "TLS_KEY_FILE: is required"},
		"PUSH_ENDPOINT=http://app.test":                {`PUSH_ENDPOINT="http://app.test": must use https://`},
		"PUSH_TIMEOUT=2h":                              {`PUSH_TIMEOUT="2h": must not exceed`},
		"MAX_EXTENSION=0":                              {`MAX_EXTENSION="0": must be at least 1s`},
		"MAX_RETRY_DELAY=5":                            {`MAX_RETRY_DELAY="5": must be at least the minimum, which is 10s`},
		"EXPIRATION_PERIOD=2d":                         {`EXPIRATION_PERIOD="2d": must be at least 1d and at least the message retention, so 7d`},
		"DEAD_LETTER_TOPIC=events":                     {`DEAD_LETTER_TOPIC="events": must differ`},
		"DEAD_LETTER_TOPIC=events-sub":                 {`DEAD_LETTER_TOPIC="events-sub": needs a subscription`},
		"LABELS=Team=a":                                {`LABELS="Team=a"`},
		"BIGQUERY_TABLE=p.d.t" + push:                  {`BIGQUERY_TABLE="p.d.t": a subscription has one destination`},
		"BIGQUERY_TABLE=p.d.t USE_TOPIC_SCHEMA=true":   {`USE_TOPIC_SCHEMA="true": has no effect, as the topic has no schema`},
		"MAX_DELIVERY_ATTEMPTS=9 PUSH_NO_WRAPPER=true": {`MAX_DELIVERY_ATTEMPTS="9": has no effect without`, `PUSH_NO_WRAPPER="true": has no effect without`},
		"CLOUD_STORAGE_BUCKET=gs://files MAX_EXTENSION=5m CLOUD_STORAGE_WRITE_METADATA=true": {
			`CLOUD_STORAGE_BUCKET="gs://files"`, `CLOUD_STORAGE_MAX_DURATION="5m": must be shorter`, `CLOUD_STORAGE_WRITE_METADATA="true": has no effect`,
		},
		upstream + push + " MIN_DURATION_PER_ACK_EXTENSION=60 MAX_DURATION_PER_ACK_EXTENSION=30": {`MIN_DURATION_PER_ACK_EXTENSION="60": must not exceed`},
		"MAX_DURATION_PER_ACK_EXTENSION=30 PUBSUB_ENDPOINT=a.test:443":                           {`MAX_DURATION_PER_ACK_EXTENSION="30": `, `PUBSUB_ENDPOINT="a.test:443": `},
		"SOURCE=pubsub": {"SUBSCRIPTION: is required"},
		"SOURCE=pubsub TOPIC=orders PROJECT=shop":  {"SUBSCRIPTION: is required", "PUSH_ENDPOINT: a destination is required"},
		"SOURCE=pubsub SUBSCRIPTION=orders" + push: {"PROJECT: is required"},
		upstream + push + " MESSAGE_RETENTION_DURATION=1d API_ADDRESS=:1 BIGQUERY_DIR=out OIDC_ISSUER=https://a.test MAX_DISK_BYTES=1GB": {
			"MESSAGE_RETENTION_DURATION=", "API_ADDRESS=", "BIGQUERY_DIR=", "OIDC_ISSUER=", "MAX_DISK_BYTES=",
		},
	} {
		t.Run(settings, func(t *testing.T) {
			_, err := Load(env(settings), nil)
			wantFaults(t, err, want...)
		})
	}
}

func TestLoadProcessNeedsNoResources(t *testing.T) {
	c, err := LoadProcess(env("SOURCE=pubsub CONFIG=absent.yaml ADMIN_ADDRESS=127.0.0.1:7"))
	if err != nil || c.AdminAddress != "127.0.0.1:7" || c.Project != "" {
		t.Errorf("got %+v, %v", c, err)
	}
	_, err = LoadProcess(env("ADMIN_ADDRESS=7 API_TOKN=a"))
	wantFaults(t, err, "ADMIN_ADDRESS=", "API_TOKN: unknown")
}

func TestKubernetesServiceVariablesAreIgnored(t *testing.T) {
	c := mustLoad(t, "SERVICE_HOST=10.0.0.1 SERVICE_PORT=8085 SERVICE_PORT_GRPC=8085 PORT=tcp://10.0.0.1:8085 PORT_8085_TCP=tcp://10.0.0.1:8085 "+
		"PORT_8085_TCP_PROTO=tcp PORT_8085_TCP_PORT=8085 PORT_8085_TCP_ADDR=10.0.0.1 API_SERVICE_HOST=10.0.0.2 API_PORT=tcp://10.0.0.2:80")
	if len(c.Subscriptions) != 0 {
		t.Errorf("they declared %v", c.Subscriptions)
	}
}

func TestCredentialsAreAskedOnlyForAMissingProject(t *testing.T) {
	for settings, want := range map[string]struct {
		project string
		calls   int
	}{
		"TOPIC=orders": {"local", 0},
		upstream + push + " DEAD_LETTER_TOPIC=dead":                       {"shop", 0},
		"SOURCE=pubsub SUBSCRIPTION=orders PROJECT=set" + push:            {"set", 0},
		"SOURCE=pubsub SUBSCRIPTION=orders DEAD_LETTER_TOPIC=dead" + push: {"found", 1},
	} {
		calls := 0
		c, err := Load(env(settings), func() (string, error) { calls++; return "found", nil })
		if err != nil || c.Project != want.project || calls != want.calls {
			t.Errorf("%s: got %+v, %v after %d calls; want %v", settings, c, err, calls, want)
		}
	}
}

func TestEffectivePushTimeout(t *testing.T) {
	for settings, want := range map[string]time.Duration{
		"ACK_DEADLINE=30":                  30 * time.Second,
		"ACK_DEADLINE=30 MAX_EXTENSION=20": 20 * time.Second,
		"PUSH_TIMEOUT=30m":                 30 * time.Minute,
		upstream:                           time.Hour,
	} {
		c := mustLoad(t, settings+push)
		if s := c.Subscriptions[0]; s.Delivery.EffectivePushTimeout(s.Subscription, c.Source.Kind) != want {
			t.Errorf("%s: the timeout is not %v", settings, want)
		}
	}
}

func TestSecretsAreNeverShown(t *testing.T) {
	var shown strings.Builder
	c := mustLoad(t, "SOURCE=nats://u:secret@a,nats://secret@b API_TOKEN=secret PUSH_ENDPOINT=https://u:secret@app.test/?k=secret "+
		"PUSH_READY_URL=https://app.test/?k=secret PUSH_AUTH_SERVICE_ACCOUNT=a@b.test PUSH_AUTH_TOKEN_AUDIENCE=https://app.test/?k=secret")
	if err := c.Print(&shown); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(c.Subscriptions[0].PushConfig.PushEndpoint, "secret") {
		t.Error("Print changed the endpoint")
	}
	inFolder(t, map[string]string{"s.yaml": "{name: abc, topic: abc, pushConfig: 'https://app.test/?k=secret'}"})
	_, err := Load(env("SOURCE=nats://u:secret@a,nets://u:secret@b API_TOKEN=secreté API_TOKN=secret CONFIG=s.yaml "+
		"PUSH_ENDPOINT=u:secret@app.test/?k=secret PUSH_READY_URL=http://app.test/?k=secret"), nil)
	wantFaults(t, err, "SOURCE=", "API_TOKEN=", "API_TOKN:", "PUSH_ENDPOINT=", "PUSH_READY_URL=", "s.yaml: pushConfig=")
	if text := shown.String() + err.Error(); strings.Contains(text, "secret") {
		t.Error(text)
	}
}

func TestPrintShowsDefaultsAndTheUpstream(t *testing.T) {
	var shown strings.Builder
	if err := mustLoad(t, "SOURCE=pubsub CONFIG=testdata/describe.yaml").Print(&shown); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"SIDEPOST_DRAIN_TIMEOUT=8s\n", "SIDEPOST_OIDC_SIGNER=google\n", "Subscription projects/shop/subscriptions/orders-app\n",
		"    pushTimeout: 1h\n", "by Sidepost\n    ackDeadlineSeconds: 60\n",
	} {
		if !strings.Contains(shown.String(), want) {
			t.Errorf("no %q in:\n%s", want, &shown)
		}
	}
}
