package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// waysToSave are what editors do to a text file.
var waysToSave = map[string]func(string) string{
	"CRLF":             func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
	"byte order mark":  func(text string) string { return "\uFEFF" + text },
	"blank lines":      func(text string) string { return "\n" + strings.ReplaceAll(text, "\n", "\n\n") },
	"no final newline": func(text string) string { return strings.TrimSuffix(text, "\n") },
	"UTF-16": func(text string) string {
		text, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		return text
	},
}

const savedMessages = "{\"name\":\"é\"}\n{\"name\":\"b\"}\n"

func TestFilesAsPeopleSaveThem(t *testing.T) {
	skipUnderRace(t)
	t.Parallel()
	files := map[string]string{
		"sidepost.yaml": "schemas:\n- {name: order, definitionFile: order.avsc}\ntopics:\n- {name: orders, schemaSettings: {schema: order}}\n" +
			"subscriptions:\n- name: table\n  topic: orders\n  bigqueryConfig: {table: p.d.t, useTopicSchema: true}\n",
		"order.avsc":        "{\"type\": \"record\", \"name\": \"Order\",\n\"fields\": [{\"name\": \"name\", \"type\": \"string\"}]}\n",
		"order.proto":       "syntax = \"proto3\";\n// An order.\nmessage Order { string name = 1; }\n",
		"transforms.yaml":   "- javascriptUdf:\n    functionName: f\n    code: |\n      function f(m) { // shout\n        return {data: m.data.replace('b', 'B')} }\n",
		"p.d.t.schema.json": "[\n{\"name\": \"name\", \"type\": \"STRING\"}\n]\n",
		"messages":          savedMessages,
	}
	for way, save := range waysToSave {
		t.Run(way, func(t *testing.T) {
			dir := t.TempDir()
			for name, text := range files {
				must(t, os.WriteFile(filepath.Join(dir, name), []byte(save(text)), 0o600))
			}
			wantRows := func(want string, env ...string) {
				out := execute(t, append(env, "SIDEPOST_BIGQUERY_DIR="+dir), "", "check", filepath.Join(dir, "messages")).success(t)
				if got := strings.Join(regexp.MustCompile(`(?m)^\{"name":.*`).FindAllString(out, -1), ""); got != want {
					t.Errorf("the rows are %s, want %s", got, want)
				}
			}
			wantRows(`{"name":"é"}{"name":"b"}`, "SIDEPOST_CONFIG="+filepath.Join(dir, "sidepost.yaml"))
			wantRows(`{"name":"é"}{"name":"B"}`, "SIDEPOST_BIGQUERY_TABLE=p.d.t", byTopicSchema,
				"SIDEPOST_SCHEMA_FILE="+filepath.Join(dir, "order.proto"), "SIDEPOST_MESSAGE_TRANSFORMS_FILE="+filepath.Join(dir, "transforms.yaml"))

			p := start(t, "SIDEPOST_TOPIC=events")
			execute(t, []string{"SIDEPOST_API_ADDRESS=" + p.API}, save(savedMessages), "publish", "events").success(t)
			p.client().pullTexts(strings.Fields(savedMessages)...)
		})
	}
}
