package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"

	"github.com/sidepost/sidepost/internal/standin/bigquerytest"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/sidecar/report"
)

const tableName = "shop.sales.orders"

// A table is the one table of a stand-in for BigQuery.
type table struct {
	*bigquerytest.Server
	t *testing.T
}

func newTable(t *testing.T, columns string) table {
	tb := table{bigquerytest.Start(t), t}
	tb.set(columns)
	return tb
}

func (tb table) set(columns string) { tb.SetTable(tableName, bigquerytest.Columns(columns)...) }

func (tb table) variables(more ...string) []string {
	return append(more, "SIDEPOST_BIGQUERY_TABLE="+tableName, "SIDEPOST_BIGQUERY_EMULATOR_HOST="+tb.Address())
}

// wantRows waits for as many rows as given, and expects exactly those, in any order.
func (tb table) wantRows(want ...string) {
	tb.t.Helper()
	eventually(tb.t, "the rows", func() bool { return len(tb.Rows(tableName)) >= len(want) })
	var got []string
	for _, row := range tb.Rows(tableName) {
		got = append(got, row.String())
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		tb.t.Errorf("the table has\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func (c *client) awaitTableState(want pubsubpb.BigQueryConfig_State) {
	c.t.Helper()
	eventually(c.t, "state "+want.String(), func() bool { return c.describe().GetBigqueryConfig().GetState() == want })
}

func TestBadRowIsDeadLetteredAloneWithItsColumn(t *testing.T) {
	t.Parallel()
	onBothSources(t, func(t *testing.T, start starter) {
		tb := newTable(t, "n INT64")
		_, c := start(tb.variables(byTableSchema, withDeadLetters)...)
		c.publishMessages(
			&pubsub.Message{Data: []byte(`{"n":1}`)},
			&pubsub.Message{Data: []byte(`{"n":"x"}`), Attributes: map[string]string{"from": "till"}},
			&pubsub.Message{Data: []byte(`{"n":3}`)})
		letter := c.pull(deadSubscription, 1)[0].GetMessage()
		wantText(t, letter.GetAttributes()[deadletter.DeliveryError], "n", `"x"`)
		if string(letter.GetData()) != `{"n":"x"}` || letter.GetAttributes()["from"] != "till" {
			t.Errorf("dead letter is %v", letter)
		}
		tb.wantRows(`{"n":1}`, `{"n":3}`)
	})
}

func TestTimesAndJSONReachTheTableExactly(t *testing.T) {
	t.Parallel()
	tb := newTable(t, "ts TIMESTAMP, dt DATETIME, j JSON")
	start(t, tb.variables(byTableSchema)...).client().publish(
		`{"ts":"2030-01-02T03:04:05.123456Z"}`, `{"ts":1893553445123456}`, `{"dt":"2030-01-02 03:04:05"}`,
		`{"j":"{\"a\":1}"}`, `{"j":{"a":1}}`)
	tb.wantRows(
		`{"ts":"2030-01-02T03:04:05.123456Z"}`, `{"ts":"2030-01-02T03:04:05.123456Z"}`, `{"dt":"2030-01-02T03:04:05"}`,
		`{"j":{"a":1}}`, `{"j":{"a":1}}`)
}

func TestUnknownFieldWaitsForItsColumn(t *testing.T) {
	t.Parallel()
	tb := newTable(t, "n INT64")
	p := start(t, tb.variables(byTableSchema)...)
	c := p.client()
	c.publish(`{"n":1,"extra":2}`, `{"n":5}`)
	tb.wantRows(`{"n":5}`)
	wantText(t, p.awaitLog("delivery failed"), "extra")
	c.awaitTableState(pubsubpb.BigQueryConfig_SCHEMA_MISMATCH)

	tb.set("n INT64, extra INT64")
	tb.wantRows(`{"n":5}`, `{"extra":2,"n":1}`)
	c.awaitTableState(pubsubpb.BigQueryConfig_ACTIVE)
}

func TestUnknownFieldIsDroppedOnRequest(t *testing.T) {
	t.Parallel()
	tb := newTable(t, "n INT64")
	start(t, tb.variables(byTableSchema, "SIDEPOST_DROP_UNKNOWN_FIELDS=true")...).client().publish(`{"n":1,"extra":2}`)
	tb.wantRows(`{"n":1}`)
}

func TestMissingTableSpendsNoAttempts(t *testing.T) {
	t.Parallel()
	tb := newTable(t, "n INT64")
	tb.DeleteTable(tableName)
	c := start(t, tb.variables(byTableSchema, withDeadLetters)...).client()
	c.awaitTableState(pubsubpb.BigQueryConfig_PERMISSION_DENIED)
	c.publish(`{"n":1}`)
	asked := tb.Stats().Lookups
	eventually(t, "more probes than attempts", func() bool { return tb.Stats().Lookups > asked+6 })

	tb.set("n INT64")
	tb.wantRows(`{"n":1}`)
	tb.DropStreams()
	c.publish(`{"n":2}`)
	tb.wantRows(`{"n":1}`, `{"n":2}`)
	c.awaitTableState(pubsubpb.BigQueryConfig_ACTIVE)
	c.wantEmpty(deadSubscription)
}

func TestTopicSchemaFillsTheColumns(t *testing.T) {
	t.Parallel()
	schemaFile := eventSchemaFile(t)
	for source, open := range map[string]func(*testing.T, table) *process{
		"embedded": func(t *testing.T, tb table) *process { return start(t, tb.variables(byTopicSchema, schemaFile)...) },
		"pubsub": func(t *testing.T, tb table) *process { // it has to fetch the revision
			upstream := start(t, schemaFile)
			start(t, tb.variables(append(pullingFrom(upstream), byTopicSchema)...)...)
			return upstream
		},
	} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			tb := newTable(t, "s STRING, t TIMESTAMP")
			open(t, tb).client().publish(`{"s":{"string":"x"}}`, `{"s":null}`, `{"t":{"long":1}}`)
			tb.wantRows(`{"s":"x"}`, `{}`, `{"t":"1970-01-01T00:00:00.000001Z"}`)
		})
	}
}

func TestMismatchFailsCheckAndCreationButNotTheStart(t *testing.T) {
	t.Parallel()
	tb := newTable(t, "s INT64, t BOOL")
	schemaFile := eventSchemaFile(t)
	if r := execute(t, tb.variables(byTopicSchema, schemaFile), "", "check"); r.code != 1 {
		t.Errorf("exit code %d, want 1", r.code)
	} else {
		wantText(t, r.stderr, "INT", "BOOL")
	}
	start(t, tb.variables(byTopicSchema, schemaFile)...).client().awaitTableState(pubsubpb.BigQueryConfig_SCHEMA_MISMATCH)

	c := start(t, schemaFile, "SIDEPOST_BIGQUERY_EMULATOR_HOST="+tb.Address()).client()
	create := func(table string) error {
		_, err := c.SubscriptionAdminClient.CreateSubscription(c.ctx, &pubsubpb.Subscription{
			Name: subscription + "2", Topic: topic, BigqueryConfig: &pubsubpb.BigQueryConfig{Table: table, UseTopicSchema: true},
		})
		return err
	}
	wantStatus(t, create(tableName), codes.InvalidArgument, "INT", "BOOL")
	wantStatus(t, create("shop.sales.absent"), codes.PermissionDenied, "absent", "does not exist")
}

func TestAPICallerCannotBorrowCredentialsForATable(t *testing.T) {
	t.Parallel()
	c := start(t, "SIDEPOST_TOPIC=events").client()
	_, err := c.SubscriptionAdminClient.CreateSubscription(c.ctx, &pubsubpb.Subscription{
		Name: subscription + "2", Topic: topic, BigqueryConfig: &pubsubpb.BigQueryConfig{Table: tableName},
	})
	wantStatus(t, err, codes.PermissionDenied, "SIDEPOST_API_MAY_USE_CREDENTIALS")
}

func TestLocalTableIsCheckedAndWritten(t *testing.T) {
	t.Parallel()
	dir := filepath.Dir(writeFile(t, tableName+".schema.json", `[{"name":"n","type":"INTEGER"}]`))
	env := []string{"SIDEPOST_BIGQUERY_DIR=" + dir, "SIDEPOST_BIGQUERY_TABLE=" + tableName, byTableSchema}
	checked := execute(t, env, "{\"n\":\"7\"}\n{\"n\":1.5}\n", "check", "-")
	checked.wantFault(t, "1 of 2")
	wantText(t, checked.stdout, `{"n":`, "Refused", "1.5")

	start(t, env...).client().publish(`{"n":7}`)
	eventually(t, "the row", func() bool {
		rows, _ := os.ReadFile(filepath.Join(dir, tableName+".jsonl"))
		return strings.Contains(string(rows), "7")
	})
}

func TestFaultOfTheTableIsNotBlamedOnItsRows(t *testing.T) {
	t.Parallel()
	tb := newTable(t, "n INT64")
	p := start(t, tb.variables(byTableSchema, withDeadLetters)...)
	var changes []string
	for n := range 500 {
		changes = append(changes, fmt.Sprintf(`{"_CHANGE_TYPE":"UPSERT","n":%d}`, n))
	}
	p.client().publish(changes...)
	p.awaitStatus(subscription, func(s report.Subscription) bool { return strings.Contains(s.Problem, "primary key") })
	if streams := tb.Stats().Streams; streams > 100 {
		t.Errorf("it opened %d connections", streams)
	}
	tb.SetPrimaryKey(tableName, "n")
	tb.wantRows(changes...)
	p.client().wantEmpty(deadSubscription)
}
