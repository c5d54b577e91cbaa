package config

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"
)

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func TestDescribeOutputHoweverItIsSaved(t *testing.T) {
	described := readText(t, "testdata/describe.yaml")
	want := mustLoad(t, "CONFIG=testdata/describe.yaml").Subscriptions[0]
	if want.AckDeadlineSeconds != 60 || want.RetryPolicy.MinimumBackoff.AsDuration() != time.Second/2 || want.Upstream != nil {
		t.Errorf("got %v", want)
	}
	asJSON, err := yaml.YAMLToJSON([]byte(described))
	if err != nil {
		t.Fatal(err)
	}
	powerShell, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(described, "\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{
		"json":       string(asJSON),
		"json-list":  "[\n\t" + string(asJSON) + "\n]",
		"powershell": powerShell,
		"snake":      strings.NewReplacer("ackDeadlineSeconds", "ack_deadline_seconds", "pushEndpoint", "push_endpoint").Replace(described),
		"entry":      "subscriptions:\n- " + strings.ReplaceAll(described, "\n", "\n  "),
		"documents":  "---\n" + described + "---\n{name: second, topic: second}",
	}
	inFolder(t, files)
	for name := range files {
		got := mustLoad(t, "CONFIG="+name).Subscriptions
		if !proto.Equal(got[0].Subscription, want.Subscription) || name == "documents" && len(got) != 3 {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestOnPubSubTheFileDescribesTheUpstream(t *testing.T) {
	inFolder(t, map[string]string{"s.yaml": readText(t, "testdata/describe.yaml") + "delivery: {filter: 'attributes:a', deadLetterPolicy: {deadLetterTopic: own}}"})
	c := mustLoad(t, "SOURCE=pubsub CONFIG=s.yaml")
	if len(c.Topics) != 0 || len(c.Subscriptions) != 1 {
		t.Fatalf("got %v and %v", c.Topics, c.Subscriptions)
	}
	s := c.Subscriptions[0]
	wantMessage(t, s.Subscription, `{name: projects/shop/subscriptions/orders-app, topic: projects/shop/topics/orders, enableMessageOrdering: true,
		pushConfig: {pushEndpoint: "https://app.test/orders", attributes: {x-goog-version: v1}, oidcToken: {serviceAccountEmail: push@shop.iam.gserviceaccount.com}},
		filter: "attributes:a", deadLetterPolicy: {deadLetterTopic: projects/shop/topics/own, maxDeliveryAttempts: 5}}`)
	if s.Upstream.Filter != `attributes.region = "eu"` || s.Upstream.DeadLetterPolicy.MaxDeliveryAttempts != 10 {
		t.Errorf("upstream is %v", s.Upstream)
	}
}

func TestDeliveryInTheFileOverridesTheVariables(t *testing.T) {
	inFolder(t, map[string]string{"etc/ca.pem": "", "etc/s.yaml": `{name: abc, topic: abc, pushConfig: {pushEndpoint: "https://app.test"},
		delivery: {push_timeout: 90, maxOutstandingBytes: 1MiB, pushCloudEvents: false, pushCaFile: ca.pem}}`})
	got := mustLoad(t, "CONFIG=etc/s.yaml PUSH_TIMEOUT=5 PUSH_RATE_LIMIT=0.5 PUSH_CLOUDEVENTS=true").Subscriptions[0].Delivery
	want := Delivery{MaxExtension: time.Hour, PushTimeout: 90 * time.Second, PushRateLimit: 0.5, MaxOutstandingBytes: 1 << 20, PushCAFile: filepath.Join("etc", "ca.pem")}
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestFileFaults(t *testing.T) {
	const pushing = "name: abc, topic: abc, pushConfig: {pushEndpoint: 'https://app.test'}, "
	for text, want := range map[string][]string{
		"# nothing":        {`CONFIG="s.yaml": is empty`},
		"a: [":             {"s.yaml: must be YAML or JSON"},
		"a: 1\na: 2":       {"s.yaml: must be YAML or JSON"},
		"a:\n\t- b":        {"s.yaml: must be YAML or JSON: yaml: line 2: found character that cannot start any token; it has tabs"},
		"subscription: []": {"s.yaml: subscription: unknown field; the nearest is subscriptions"},
		"topics: abc":      {`s.yaml: topics="abc": must be a list`},
		"topics: [{name: abc}, {name: abc, schemaSettings: {schema: absent, encoding: XML}}]": {
			`s.yaml: topics[1].name="projects/local/topics/abc": is declared twice`, "s.yaml: topics[1].schemaSettings.schema=",
			`s.yaml: topics[1].schemaSettings.encoding="XML": must be one of JSON, BINARY`,
		},
		"schemas: [{name: abc, definitionFile: absent.avsc}]": {`s.yaml: schemas[0].definitionFile="absent.avsc": must be a readable file`},
		"subscriptions: [{name: abc, ackDeadlineSeconds: 5, retainAckedMessages: 2, messageRetentionDuration: long, filtr: a}]": {
			"s.yaml: subscriptions[0].topic: is required", `s.yaml: subscriptions[0].ackDeadlineSeconds="5s": must be from 10s to 10m`,
			`s.yaml: subscriptions[0].retainAckedMessages="2": must be true or false`, `s.yaml: subscriptions[0].messageRetentionDuration="long"`,
			"s.yaml: subscriptions[0].filtr: unknown field; the nearest is filter",
		},
		"{name: abc, topic: abc, cloudStorageConfig: {bucket: abc, textConfig: {}, avroConfig: {}}, delivery: {pushTimeout: 1}}": {
			"s.yaml: cloudStorageConfig.textConfig: excludes avroConfig", `s.yaml: delivery.pushTimeout="1": has no effect`,
		},
		"{name: abc, topic: abc, delivery: {maxExtension: 1m}}": {"s.yaml: delivery: has no effect"},
		"{" + pushing + "delivery: {filter: a, pushTimeout: 2h, pushMaxConcurrency: many}}": {
			`s.yaml: delivery.filter="a": goes under delivery only`, `s.yaml: delivery.pushTimeout="2h": must not exceed`, `s.yaml: delivery.pushMaxConcurrency="many"`,
		},
	} {
		t.Run(want[0], func(t *testing.T) {
			inFolder(t, map[string]string{"s.yaml": text})
			_, err := Load(env("CONFIG=s.yaml"), nil)
			wantFaults(t, err, want...)
		})
	}
}

const manual = "../docs/configuration.md"

func TestManualListsEveryVariableAndItsDefault(t *testing.T) {
	rows := regexp.MustCompile(`(?m)^\| (.SIDEPOST_[^|]*)\|([^|]*)\|`).FindAllStringSubmatch(readText(t, manual), -1)
	var listed []string
	for _, row := range rows {
		for _, match := range regexp.MustCompile(prefix+`(\w+)`).FindAllStringSubmatch(row[1], -1) {
			listed = append(listed, match[1])
			if v, ok := findVariable(match[1]); !ok {
				t.Errorf("%s is not a variable", match[0])
			} else if want := v.defaultValue(); want != "" && row[2] != " `"+want+"` " {
				t.Errorf("%s defaults to %s, not%s", match[0], want, row[2])
			}
		}
	}
	for _, v := range allVariables {
		if !slices.Contains(listed, v.name) {
			t.Errorf("%s is not in the manual", prefix+v.name)
		}
	}
}

func TestManualExamplesLoad(t *testing.T) {
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readText(t, manual), -1)
	inFolder(t, map[string]string{"transforms.yaml": examples[0][1], "etc/embedded.yaml": examples[1][1], "etc/order.avsc": `{"type":"string"}`, "pubsub.yaml": examples[2][1]})
	if s := mustLoad(t, "MESSAGE_TRANSFORMS_FILE=transforms.yaml").Subscriptions[0]; len(s.MessageTransforms) != 1 {
		t.Errorf("got %v", s)
	}
	if c := mustLoad(t, "CONFIG=etc/embedded.yaml"); len(c.Schemas) != 1 || len(c.Topics) != 2 || len(c.Subscriptions) != 3 {
		t.Errorf("got %v, %v and %v", c.Schemas, c.Topics, c.Subscriptions)
	}
	if s := mustLoad(t, "SOURCE=pubsub CONFIG=pubsub.yaml").Subscriptions[0]; s.Filter != `attributes.kind = "paid"` {
		t.Errorf("got %v", s)
	}
}

func TestTextIsKeptAsTyped(t *testing.T) {
	inFolder(t, map[string]string{"s.yaml": `subscriptions:
- {name: orders, topic: events, labels: {year: 2027, rev: 1.10, flag: no, octal: 010}, expirationPolicy: {ttl: ""}}`})
	sub := mustLoad(t, "CONFIG=s.yaml").Subscriptions[0]
	if want := map[string]string{"year": "2027", "rev": "1.10", "flag": "no", "octal": "010"}; !maps.Equal(sub.Labels, want) || sub.ExpirationPolicy.Ttl != nil {
		t.Errorf("got %v", sub)
	}
}
