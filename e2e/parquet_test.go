package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/sidepost/sidepost/sidecar/report"
)

const asParquet = "SIDEPOST_CLOUD_STORAGE_OUTPUT_FORMAT=parquet"

// A lake is a process that exports to a local bucket.
type lake struct {
	*process
	folder string
}

func startLake(t *testing.T, env ...string) lake {
	dir := t.TempDir()
	return lake{start(t, append(env, logIDs, "SIDEPOST_CLOUD_STORAGE_BUCKET=lake", "SIDEPOST_CLOUD_STORAGE_DIR="+dir)...), filepath.Join(dir, "lake")}
}

// finish stops the process once n messages are in files, and returns the files that match a pattern.
func (l lake) finish(n int, pattern string) []string {
	l.t.Helper()
	l.awaitWritten(n)
	l.stop()
	files, err := filepath.Glob(filepath.Join(l.folder, pattern))
	must(l.t, err)
	return files
}

// wantQuery runs DuckDB in the bucket, and expects lines of values divided by "|".
func (l lake) wantQuery(sql string, want ...string) {
	l.t.Helper()
	needProgram(l.t, "duckdb")
	cmd := exec.Command("duckdb", "-list", "-noheader", "-c", "SET autoinstall_known_extensions = false; "+sql)
	cmd.Dir, cmd.Env = l.folder, []string{"TZ=UTC", "HOME=" + l.t.TempDir()}
	if got := strings.TrimSpace(outputOf(l.t, cmd)); got != strings.Join(want, "\n") {
		l.t.Errorf("%s gives\n%s\nwant\n%s", sql, got, strings.Join(want, "\n"))
	}
}

// readWithArrow returns a file's rows as lines of JSON.
func readWithArrow(t *testing.T, file string) string {
	t.Helper()
	content, err := os.ReadFile(file)
	must(t, err)
	table, err := pqarrow.ReadTable(t.Context(), bytes.NewReader(content), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	must(t, err)
	var lines strings.Builder
	for batches := array.NewTableReader(table, 0); batches.Next(); {
		must(t, array.RecordToJSON(batches.RecordBatch(), &lines))
	}
	return lines.String()
}

const everyColumn = `[{"name":"n","type":"INTEGER","mode":"REQUIRED"},{"name":"f","type":"FLOAT"},{"name":"ok","type":"BOOLEAN"},
{"name":"s","type":"STRING"},{"name":"b","type":"BYTES"},{"name":"j","type":"JSON"},
{"name":"price","type":"NUMERIC"},{"name":"cents","type":"NUMERIC","precision":"10","scale":"2"},{"name":"big","type":"BIGNUMERIC"},
{"name":"day","type":"DATE"},{"name":"clock","type":"TIME"},{"name":"civil","type":"DATETIME"},{"name":"stamp","type":"TIMESTAMP"},
{"name":"lines","type":"RECORD","mode":"REPEATED","fields":[{"name":"tags","type":"STRING","mode":"REPEATED"},
  {"name":"size","type":"RECORD","fields":[{"name":"w","type":"INTEGER"}]}]}]`

func TestParquetHasEveryTypeAsOtherReadersSeeIt(t *testing.T) {
	t.Parallel()
	const nines = "99999999999999999999999999999.999999999"
	columns := "SIDEPOST_CLOUD_STORAGE_COLUMNS_FILE=" + writeFile(t, "columns.json", everyColumn)
	for _, compression := range []string{"", "none", "gzip", "snappy"} {
		l := startLake(t, asParquet, columns, withDeadLetters, "SIDEPOST_CLOUD_STORAGE_COMPRESSION="+compression)
		l.client().publish(
			`{"n":-9223372036854775808,"f":"-Infinity","ok":false,"s":"","b":"","j":{"a":[1]},"price":-`+nines+`,"cents":-0.005,"big":-0.5,"day":"0001-01-01",`+
				`"clock":"00:00:00","civil":"0001-01-01 00:00:00","stamp":"0001-01-01T00:00:00Z","lines":[{},{"size":{},"tags":["a","b"]},{"tags":[],"size":{"w":1}}]}`,
			`{"n":0,"s":null,"lines":[]}`,
			`{"lines":[{"tags":["c"]}],"n":9223372036854775807,"f":1e308,"ok":true,"s":"東京","b":"/wA=","price":`+nines+`,"cents":99999999.99,"big":1e37,"day":"9999-12-31",`+
				`"clock":"23:59:59.999999","civil":"9999-12-31 23:59:59.999999","stamp":"9999-12-31T23:59:59.999999Z"}`)
		files := l.finish(3, "*")
		l.wantQuery("SELECT * REPLACE (epoch_us(stamp) AS stamp) FROM read_parquet('*')",
			`-9223372036854775808|-inf|false|||{"a":[1]}|-`+nines+`|-0.01|-0.5|0001-01-01|00:00:00|0001-01-01 00:00:00|-62135596800000000|`+
				`[{'tags': [], 'size': NULL}, {'tags': [a, b], 'size': {'w': NULL}}, {'tags': [], 'size': {'w': 1}}]`,
			`0`+strings.Repeat("|NULL", 12)+`|[]`,
			`9223372036854775807|1e+308|true|東京|\xFF\x00|NULL|`+nines+`|99999999.99|1e+37|9999-12-31|23:59:59.999999|9999-12-31 23:59:59.999999|253402300799999999|[{'tags': [c], 'size': NULL}]`)
		l.wantQuery("SELECT typeof(j), typeof(cents), typeof(civil), typeof(stamp) FROM read_parquet('*') LIMIT 1", "JSON|DECIMAL(10,2)|TIMESTAMP|TIMESTAMP WITH TIME ZONE")
		l.wantQuery("SELECT compression, stats_min_value, stats_max_value, stats_null_count FROM parquet_metadata('*') WHERE path_in_schema = 'cents'",
			map[string]string{"": "ZSTD", "none": "UNCOMPRESSED", "gzip": "GZIP", "snappy": "SNAPPY"}[compression]+"|-0.01|99999999.99|1")
		wantText(t, readWithArrow(t, files[0]), `"n":9223372036854775807`, `"big":"-0.5"`, `"cents":"-0.01"`, `"clock":"23:59:59.999999"`, `"day":"0001-01-01"`,
			`"lines":[{"size":null,"tags":[]},{"size":{"w":null},"tags":["a","b"]},{"size":{"w":1},"tags":[]}]`)
	}
}

func TestParquetFollowsMixedRevisionsOfTheTopicsSchema(t *testing.T) {
	t.Parallel()
	const fields = `{"type":"record","name":"Order","fields":[{"name":"id","type":"long"}`
	l := startLake(t, asParquet, "SIDEPOST_CLOUD_STORAGE_USE_TOPIC_SCHEMA=true", "SIDEPOST_CLOUD_STORAGE_WRITE_METADATA=true", "SIDEPOST_SCHEMA_FILE="+writeFile(t, "order.avsc", fields+`]}`))
	l.rest("POST schemas/events-schema:commit", fmt.Sprintf(`{"schema":{"type":"AVRO","definition":%q}}`, fields+`,{"name":"note","type":"string","default":""}]}`), 200)
	var texts []string
	for i := range 1000 {
		texts = append(texts, fmt.Sprintf(`{"id":%d}`, i), fmt.Sprintf(`{"id":%d,"note":"new"}`, i))
	}
	l.client().publish(texts...)
	if files := l.finish(len(texts), "*"); len(files) > 2 {
		t.Errorf("two revisions made %d files", len(files))
	}
	l.wantQuery("SELECT count(*), sum(id), count(*) FILTER (note = 'new'), count(DISTINCT message_id), min(subscription_name) FROM read_parquet('*', union_by_name = true)",
		"2000|999000|1000|2000|"+subscription)
}

func TestSamplesBecomeColumnsAndTheManualsQueryReadsThem(t *testing.T) {
	t.Parallel()
	var messages []*pubsub.Message
	var samples string
	for i := range 4000 {
		at := time.Date(2030, 1, 1+i%4, 23, 0, 0, 0, time.FixedZone("", -3600)).Format(time.RFC3339)
		messages = append(messages, &pubsub.Message{Data: fmt.Appendf(nil, `{"id":%d,"total":1.5}`, i), Attributes: map[string]string{"at": at}})
		samples += string(messages[i].Data) + "\n"
	}
	env := []string{asParquet, "SIDEPOST_CLOUD_STORAGE_FILE_PREFIX=orders/", "SIDEPOST_CLOUD_STORAGE_FILE_SUFFIX=.parquet", "SIDEPOST_CLOUD_STORAGE_PARTITION_BY=day",
		"SIDEPOST_CLOUD_STORAGE_PARTITION_ATTRIBUTE=at", withDeadLetters,
		"SIDEPOST_CLOUD_STORAGE_COLUMNS_FILE=" + writeFile(t, "columns.json", execute(t, nil, samples, "schema", "-").success(t))}
	l := startLake(t, env...)
	wantText(t, execute(t, l.env, `{"id":7}`, "check", "-", "--attribute", "at=2030-05-06T07:08:09Z").success(t), "gs://lake/orders/dt=2030-05-06/", `{"id":7}`)
	l.client().publishMessages(append(messages, &pubsub.Message{Data: []byte("{}"), Attributes: map[string]string{"at": "yesterday"}})...)
	l.awaitStatus(deadSubscription, backlogOf(1))
	wantText(t, l.listed("dead", "list", "events-sub")[0].Reason, `"yesterday"`, "RFC 3339")
	if files := l.finish(len(messages), "orders/*/*"); len(files) != 4 {
		t.Errorf("four days made the files %q", files)
	}
	l.wantQuery(strings.ReplaceAll(example(t, "cloud-storage.md", "read_parquet"), "out/shop-orders/", ""),
		"2030-01-02|1000|1500.0", "2030-01-03|1000|1500.0", "2030-01-04|1000|1500.0", "2030-01-05|1000|1500.0")
}

func TestYearOfMixedDaysStaysWithinMaxMemoryAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	const count, size = 20_000, 5000
	l := startLake(t, asParquet, "SIDEPOST_CLOUD_STORAGE_PARTITION_BY=day", "SIDEPOST_CLOUD_STORAGE_PARTITION_ATTRIBUTE=at", "SIDEPOST_MAX_MEMORY=128MiB")
	l.operate("pause", "events-sub").success(t)
	messages := make([]*pubsub.Message, count)
	for i := range messages {
		messages[i] = &pubsub.Message{Data: fmt.Appendf(nil, "%*d", size, i), Attributes: map[string]string{"at": time.Date(2030, 1, 1+i%365, 0, 0, 0, 0, time.UTC).Format(time.RFC3339)}}
	}
	for some := range slices.Chunk(messages, 500) {
		l.client().publishMessages(some...)
	}
	l.operate("resume", "events-sub").success(t)
	l.awaitStatus(subscription, ackedAtLeast(count/4))
	l.kill()
	l.restart("SIDEPOST_LOG_MESSAGE_IDS=false")
	left := *l.awaitStatus(subscription, func(s report.Subscription) bool { return s.Backlog != nil && *s.Backlog < count/4 }).Backlog
	l.wantPeakBelow(128)
	l.stop()
	l.wantQuery(fmt.Sprintf("SELECT count(*) = count(DISTINCT data), count(*) >= %d, count(DISTINCT dt), count(*) / count(DISTINCT filename) > 5 "+
		"FROM read_parquet('*/*', filename = true)", count-left), "true|true|365|true")
}

func TestTransformChoosesThePartitionOfCompressedText(t *testing.T) {
	t.Parallel()
	transform := writeFile(t, "at.yaml", `[{javascriptUdf: {functionName: f, code: "function f(m) { m.attributes = {at: JSON.parse(m.data).at}; return m }"}}]`)
	for suffix, contentType := range map[string]string{".jsonl.gz": "application/gzip", ".jsonl.zst": "application/zstd"} {
		env := []string{"SIDEPOST_CLOUD_STORAGE_FILE_SUFFIX=" + suffix, "SIDEPOST_CLOUD_STORAGE_PARTITION_BY=hour", "SIDEPOST_CLOUD_STORAGE_PARTITION_ATTRIBUTE=at",
			"SIDEPOST_MESSAGE_TRANSFORMS_FILE=" + transform, logIDs}
		b := newBucket(t)
		l := lake{start(t, b.variables(env...)...), t.TempDir()}
		l.client().publish(slices.Repeat([]string{`{"at":"2030-01-02T03:04:05Z"}`, `{"at":"2030-01-02T04:00:00Z"}`}, 50)...)
		l.finish(100, "*")
		for _, object := range b.Objects(bucketName) {
			path := filepath.Join(l.folder, object.Name)
			must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, object.Content, 0o600)))
			wantText(t, object.ContentType, contentType)
		}
		l.wantQuery("SELECT hour, count(*), count(DISTINCT filename) FROM read_json('dt=2030-01-02/*/*', filename = true) GROUP BY 1 ORDER BY 1", "03|50|1", "04|50|1")
	}
}

func TestMixedChangesAndPlainRowsMakeLargeAppends(t *testing.T) {
	t.Parallel()
	tb := newTable(t, "n INT64")
	tb.SetPrimaryKey(tableName, "n")
	p := start(t, tb.variables("SIDEPOST_USE_TABLE_SCHEMA=true")...)
	p.operate("pause", subscription) // so that all are in line before the sink meets the first change
	p.client().publish(slices.Repeat([]string{`{"n":1}`, `{"n":2,"_CHANGE_TYPE":"UPSERT"}`}, 2500)...)
	p.operate("resume", subscription)
	p.awaitStatus(subscription, ackedAtLeast(5000))
	if n := tb.Stats().Appends; n > 300 {
		t.Errorf("5,000 rows took %d appends", n)
	}
}

func TestFileSettingsThatCannotWorkStopTheStart(t *testing.T) {
	t.Parallel()
	columns := "COLUMNS_FILE=" + writeFile(t, "columns.json", everyColumn)
	for settings, want := range map[string]string{
		"COMPRESSION=snappy":                    "text takes gzip or zstd",
		"COMPRESSION=zstd FILE_SUFFIX=.json.gz": "change either",
		"PARTITION_ATTRIBUTE=at":                "PARTITION_BY",
		columns:                                 "is for Parquet",
		"OUTPUT_FORMAT=parquet COLUMNS_FILE=" + writeFile(t, "empty.json", ""):                                            "want the columns in JSON",
		"OUTPUT_FORMAT=parquet PARTITION_BY=day COLUMNS_FILE=" + writeFile(t, "dt.json", `[{"name":"DT","type":"DATE"}]`): "a partition's key",
		"OUTPUT_FORMAT=parquet USE_TOPIC_SCHEMA=true":                                                                     "the topic has no schema",
	} {
		var env []string
		for setting := range strings.FieldsSeq(settings + " BUCKET=lake DIR=out") {
			env = append(env, "SIDEPOST_CLOUD_STORAGE_"+setting)
		}
		execute(t, env, "").wantFault(t, want)
	}
}
