package e2e

import (
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"cloud.google.com/go/storage"
	"google.golang.org/api/bigquery/v2"
	"google.golang.org/api/iterator"
)

// TestGoogle runs against the project that its flags name, or else against the
// stand-ins. It deletes what it creates.
func TestGoogle(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*cloud){
		"push and redrive": pushAndRedrive, "every type": everyType, "order of changes": orderOfChanges, "files": files,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCloud(t)
			defer c.deleteCreated()
			test(c)
		})
	}
}

func pushAndRedrive(c *cloud) {
	t := c.t
	var mended atomic.Bool
	app := serve(t, func(p push) int {
		if p.text() == "late" && !mended.Load() {
			return http.StatusTeapot
		}
		return http.StatusOK
	})
	events, dead := c.subscribe(), c.subscribe()
	p := c.start(events, app.variable(), "SIDEPOST_DEAD_LETTER_TOPIC="+dead.Topic, "SIDEPOST_MIN_RETRY_DELAY=0s", "SIDEPOST_MAX_RETRY_DELAY=1s")
	texts := []string{"first", "late", "last"}
	ids := c.publish(events, texts...)
	app.awaitTexts(texts...) // the last comes only once the one before it is a dead letter
	mended.Store(true)
	wantText(t, p.operate("redrive", events.Name, "--from", dead.Name).success(t), "1 delivered")

	pushes := app.received()
	if last := pushes[len(pushes)-1]; last.text() != "late" {
		t.Errorf("the redrive pushed %s", last.body)
	}
	for _, got := range pushes {
		m := got.Message
		if m.ID != ids[slices.Index(texts, got.text())] || m.OrderingKey != "key" || m.Attributes["from"] != "test" || got.Subscription != events.Name {
			t.Errorf("published as %v, but pushed as %s", ids, got.body)
		}
	}
}

func everyType(c *cloud) {
	type field = bigquery.TableFieldSchema
	table := &bigquery.Table{Schema: &bigquery.TableSchema{}}
	sent, want := map[string]jsontext.Value{}, map[string]jsontext.Value{}
	for i, v := range []struct {
		column     field
		sent, want string
	}{
		{field{Type: "STRING"}, `"é\n😀"`, `"é\n😀"`},
		{field{Type: "BYTES"}, `"AP8="`, `"AP8="`},
		{field{Type: "INT64"}, `-9223372036854775808`, `"-9223372036854775808"`},
		{field{Type: "FLOAT64"}, `0.1`, `0.1`},
		{field{Type: "BOOL"}, `true`, `true`},
		{field{Type: "NUMERIC"}, `-12345678901234567890.123456789`, `"-12345678901234567890.123456789"`},
		{field{Type: "NUMERIC", Precision: 10, Scale: 2}, `2.125`, `"2.13"`},
		{field{Type: "NUMERIC", Precision: 10, Scale: 2, RoundingMode: "ROUND_HALF_EVEN"}, `2.125`, `"2.12"`},
		{field{Type: "BIGNUMERIC"}, `"0.12345678901234567890123456789012345678"`, `"0.12345678901234567890123456789012345678"`},
		{field{Type: "DATE"}, `"0001-01-01"`, `"0001-01-01"`},
		{field{Type: "TIME"}, `"23:59:59.999999999"`, `"23:59:59.999999"`},
		{field{Type: "DATETIME"}, `"2030-01-02 03:04:05.123456"`, `"2030-01-02T03:04:05.123456"`},
		{field{Type: "TIMESTAMP"}, `"2030-01-02T12:04:05.123456789+09:00"`, `"2030-01-02T03:04:05.123456Z"`},
		{field{Type: "INTERVAL"}, `"1-2 3 4:5:6"`, `"P1Y2M3DT4H5M6S"`},
		{field{Type: "JSON"}, `{"a":[1,null]}`, `{"a":[1,null]}`},
		{field{Type: "GEOGRAPHY"}, `"POINT(1 2)"`, `"POINT(1 2)"`},
		{field{Type: "RANGE", RangeElementType: &bigquery.TableFieldSchemaRangeElementType{Type: "DATE"}}, `"[2030-01-02, UNBOUNDED)"`, `{"start":"2030-01-02","end":null}`},
		{field{Type: "RECORD", Mode: "REPEATED", Fields: []*field{{Name: "n", Type: "INT64"}}}, `[{"n":1},{}]`, `[{"n":1},{"n":null}]`},
	} {
		v.column.Name = fmt.Sprint("c", i, "_", v.column.Type)
		table.Schema.Fields = append(table.Schema.Fields, &v.column)
		sent[v.column.Name], want[v.column.Name] = jsontext.Value(v.sent), jsontext.Value(v.want)
	}
	line := func(row map[string]jsontext.Value) string {
		text, err := json.Marshal(row)
		must(c.t, err)
		return string(text)
	}
	c.wantRows(table, []string{line(sent)}, line(want))
}

func orderOfChanges(c *cloud) {
	table := &bigquery.Table{
		Schema:           &bigquery.TableSchema{Fields: []*bigquery.TableFieldSchema{{Name: "id", Type: "INT64"}, {Name: "v", Type: "INT64"}}},
		TableConstraints: &bigquery.TableConstraints{PrimaryKey: &bigquery.TableConstraintsPrimaryKey{Columns: []string{"id"}}},
		Clustering:       &bigquery.Clustering{Fields: []string{"id"}},
	}
	c.wantRows(table, []string{
		`{"id":1,"v":1,"_CHANGE_TYPE":"UPSERT"}`, `{"id":1,"v":2,"_CHANGE_TYPE":"UPSERT"}`, `{"id":1,"v":3,"_CHANGE_TYPE":"UPSERT"}`,
		`{"id":2,"v":1,"_CHANGE_TYPE":"UPSERT"}`, `{"id":2,"_CHANGE_TYPE":"DELETE"}`,
		`{"id":3,"v":2,"_CHANGE_TYPE":"UPSERT","_CHANGE_SEQUENCE_NUMBER":"A"}`, `{"id":3,"v":1,"_CHANGE_TYPE":"UPSERT","_CHANGE_SEQUENCE_NUMBER":"9"}`,
	}, `{"id":1,"v":3}`, `{"id":3,"v":2}`)
}

// wantRows creates a table, exports the lines to it, and queries it.
func (c *cloud) wantRows(table *bigquery.Table, lines []string, want ...string) {
	t, id := c.t, uniqueID()
	table.TableReference = &bigquery.TableReference{ProjectId: c.project, DatasetId: c.dataset, TableId: id}
	_, err := c.bigquery.Tables.Insert(c.project, c.dataset, table).Context(t.Context()).Do()
	must(t, err)
	c.created(func() error { return c.bigquery.Tables.Delete(c.project, c.dataset, id).Do() })

	name, events := c.project+"."+c.dataset+"."+id, c.subscribe()
	c.publish(events, lines...)
	p := c.start(events, c.bigqueryEndpoint, "SIDEPOST_BIGQUERY_TABLE="+name, byTableSchema)
	p.awaitStatus(events.Name, ackedAtLeast(len(lines)))

	query := &bigquery.QueryRequest{Query: "SELECT TO_JSON_STRING(t) FROM `" + name + "` AS t", UseLegacySql: new(false), TimeoutMs: patience.Milliseconds()}
	result, err := c.bigquery.Jobs.Query(c.project, query).Context(t.Context()).Do()
	must(t, err)
	var got []string
	for _, row := range result.Rows {
		got = append(got, fmt.Sprint(row.F[0].V))
	}
	for _, rows := range [][]string{got, want} {
		for i, row := range rows {
			value := jsontext.Value(row)
			must(t, value.Canonicalize())
			rows[i] = string(value)
		}
		slices.Sort(rows)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the table has\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func files(c *cloud) {
	t, prefix, events := c.t, uniqueID()+"/", c.subscribe()
	lines := numbered(strings.Repeat("é", 1000), 300)
	c.publish(events, lines...)
	p := c.start(events, c.storageEndpoint, "SIDEPOST_CLOUD_STORAGE_BUCKET="+c.bucket, "SIDEPOST_CLOUD_STORAGE_FILE_PREFIX="+prefix)
	p.awaitStatus(events.Name, ackedAtLeast(len(lines)))

	var got []string
	bucket := c.storage.Bucket(c.bucket)
	objects := bucket.Objects(t.Context(), &storage.Query{Prefix: prefix})
	for attrs, err := objects.Next(); !errors.Is(err, iterator.Done); attrs, err = objects.Next() {
		must(t, err)
		object := bucket.Object(attrs.Name)
		c.created(func() error { return object.Delete(t.Context()) })
		reader, err := object.NewReader(t.Context())
		must(t, err)
		content, err := io.ReadAll(reader)
		must(t, err)
		must(t, reader.Close())
		got = append(got, strings.Fields(string(content))...)
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(lines))) {
		t.Errorf("the files have %d lines, not the %d published", len(got), len(lines))
	}
}

func uniqueID() string { return "sidepost_test_" + strings.ToLower(rand.Text()) }

// subscribe creates a topic with an ordered subscription.
func (c *cloud) subscribe() *pubsubpb.Subscription {
	t, id := c.t, uniqueID()
	topics, subscriptions := c.pubsub.TopicAdminClient, c.pubsub.SubscriptionAdminClient
	topic, err := topics.CreateTopic(t.Context(), &pubsubpb.Topic{Name: "projects/" + c.project + "/topics/" + id})
	must(t, err)
	c.created(func() error { return topics.DeleteTopic(t.Context(), &pubsubpb.DeleteTopicRequest{Topic: topic.Name}) })
	sub, err := subscriptions.CreateSubscription(t.Context(), &pubsubpb.Subscription{
		Name: "projects/" + c.project + "/subscriptions/" + id, Topic: topic.Name, EnableMessageOrdering: true,
	})
	must(t, err)
	c.created(func() error {
		return subscriptions.DeleteSubscription(t.Context(), &pubsubpb.DeleteSubscriptionRequest{Subscription: sub.Name})
	})
	return sub
}

func (c *cloud) start(sub *pubsubpb.Subscription, env ...string) *process {
	return start(c.t, slices.Concat(c.env, env, []string{"SIDEPOST_SUBSCRIPTION=" + sub.Name, inKeyOrder})...)
}

// publish uses the command, and returns the IDs.
func (c *cloud) publish(sub *pubsubpb.Subscription, lines ...string) []string {
	return strings.Fields(execute(c.t, c.env, strings.Join(lines, "\n"), "publish", sub.Topic, "--ordering-key", "key", "--attribute", "from=test").success(c.t))
}
