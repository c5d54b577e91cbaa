package e2e

import (
	"encoding/json"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sidepost/sidepost/proxy"
)

// An emulator is a run of "sidepost emulator", with what it printed.
type emulator struct {
	*process
	stdout *output
}

// startEmulator gives it only --host-port and any other flags, in a temporary folder of its own.
func startEmulator(t *testing.T, env []string, flags ...string) emulator {
	t.Helper()
	e := emulator{&process{t: t, dir: t.TempDir()}, new(output)}
	unset := []string{"SIDEPOST_HEALTH_ADDRESS=", "SIDEPOST_ADMIN_ADDRESS="}
	cmd := command(t.Context(), t, e.dir, append(env, "TMPDIR="+e.dir), append([]string{"emulator", "--host-port", "127.0.0.1:0"}, flags...)...)
	cmd.Env, cmd.Stdout = slices.DeleteFunc(cmd.Env, func(entry string) bool {
		return slices.ContainsFunc(unset, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	}), e.stdout
	e.launch(cmd)
	e.awaitStart()
	eventually(t, "the line that Testcontainers waits for", func() bool { return strings.Contains(e.stdout.String(), "Server started") })
	return e
}

// printed returns the rest of the line that begins with a label.
func (e emulator) printed(label string) string {
	_, rest, _ := strings.Cut(e.stdout.String(), label)
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

func (p *process) post(path string, headers ...string) int {
	status, _ := ask(p.t, http.DefaultClient, http.MethodPost, "http://"+p.API+path, headers...)
	return status
}

func TestEmulatorDeclaresProjectsResetsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	app := serve(t, accept)
	endpoint := strings.ReplaceAll(app.Listener.Addr().String(), ":", "|")
	e := startEmulator(t, []string{
		"PUBSUB_PROJECT1=local,events:audit:work~30+" + endpoint + "/in, idle\r",
		"PUBSUB_PROJECT2=other,jobs:secure+https|//app|8443/in,jobs:plain+app|9000/in", "PUBSUB_PROJECT4=past,the:gap",
	})
	startEmulator(t, nil).rest("GET topics/events", "", 404)
	e.rest("GET subscriptions/work", "", 200, app.URL+"/in", `"ackDeadlineSeconds":30`)
	wantReply(t, newRequest(t, http.MethodGet, "http://"+e.API+"/v1/projects/other/subscriptions", ""), 200, "https://app:8443/in", "http://app:9000/in")
	wantReply(t, newRequest(t, http.MethodGet, "http://"+e.API+"/v1/projects/past/topics/the", ""), 404)
	e.client().publish("hello")
	app.wantExactly("hello")
	if status := statusOf(t, http.MethodGet, e.printed("Console:")); status != http.StatusOK {
		t.Errorf("the console answers %d", status)
	}

	e.rest("PUT topics/made", "", 200)
	e.awaitStatus("audit", backlogOf(1))
	if status := e.post("/reset"); status != http.StatusOK {
		t.Fatalf("the reset gave %d", status)
	}
	e.rest("GET topics/made", "", 404)
	e.rest("GET topics/idle", "", 200)
	e.awaitStatus("audit", backlogOf(0))
	e.client().publish("again")
	app.wantExactly("hello", "again")
	e.post("/shutdown")
	e.wantCleanExit()
	wantEmptyFolder(t, e.dir)
}

func TestEmulatorKeepsOnlyAFolderOfItsOwn(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "state")
	e := startEmulator(t, []string{"PUBSUB_PROJECT1=local,events:events-sub"}, "--data-dir", dir)
	e.client().publish("kept")
	e.kill()
	startEmulator(t, nil, "--data-dir", dir).client().pullTexts("kept")

	ordinary := start(t)
	ordinary.stop()
	execute(t, nil, "", "emulator", "--data-dir", filepath.Join(ordinary.dir, "sidepost-data")).wantFault(t, "did not create")
	for setting, parts := range map[string][]string{
		"SIDEPOST_SOURCE=pubsub":                       {"SIDEPOST_SOURCE", "reset"},
		"SIDEPOST_OIDC_SIGNER=google":                  {"never uses Google credentials"},
		"PUBSUB_PROJECT1=demo,jobs,mail:out:work~soon": {"PUBSUB_PROJECT1, topic 2, subscription 2", "deadline"},
		"PUBSUB_PROJECT1=demo,jobs:work+app:9000/in":   {"PUBSUB_PROJECT1, topic 1, subscription 1", "|"},
		"PUBSUB_PROJECT1=demo,a":                       {"PUBSUB_PROJECT1, topic 1"},
		"PUBSUB_PROJECT1=jobs:work":                    {"PUBSUB_PROJECT1", "project's ID"},
	} {
		execute(t, []string{setting}, "", "emulator", "--host-port", "127.0.0.1:0").wantFault(t, parts...)
	}
}

func TestOnlyTheEmulatorIsOpen(t *testing.T) {
	t.Parallel()
	const local, foreign = "Origin: http://localhost:3000", "Origin: https://example.com"
	e, ordinary := startEmulator(t, nil), start(t)
	for _, c := range []struct {
		p            *process
		path, header string
		want         int
	}{
		{ordinary, "/reset", "A: b", 404}, {ordinary, "/shutdown", "A: b", 404},
		{ordinary, "/v1/" + topic + ":publish", local, 403},
		{e.process, "/reset", foreign, 403}, {e.process, "/v1/" + topic + ":publish", foreign, 403},
		{e.process, "/reset", local, 200}, {e.process, "/v1/" + topic + ":publish", local, 400},
	} {
		if got := c.p.post(c.path, c.header); got != c.want {
			t.Errorf("POST %s with %s gave %d, want %d", c.path, c.header, got, c.want)
		}
	}
	preflight := newRequest(t, http.MethodOptions, "http://"+e.API+"/v1/"+topic, "")
	preflight.Header.Set("Origin", "http://localhost:3000")
	if _, header, _ := send(t, http.DefaultClient, preflight); header.Get("Access-Control-Allow-Origin") != "http://localhost:3000" {
		t.Errorf("the preflight was answered with %v", header)
	}
	ordinary.rest("PUT topics/events", `{"kmsKeyName":"k"}`, 400, "kms_key_name")
	_, port, _ := net.SplitHostPort(closedAddress(t))
	execute(t, []string{"SIDEPOST_ADMIN_ADDRESS=:" + port}, "", "emulator").wantFault(t, "SIDEPOST_ADMIN_ADDRESS", "beyond loopback")
}

func TestEmulatorTakesSettingsMadeForProduction(t *testing.T) {
	t.Parallel()
	e := startEmulator(t, nil)
	for _, id := range []string{"events", "more"} {
		e.rest("PUT topics/"+id, `{"kmsKeyName":"k"}`, 200, `"kmsKeyName":"k"`)
	}
	e.rest("PUT subscriptions/typed", `{"topic":"`+topic+`","bigqueryConfig":{"table":"shop.sales.orders","useTableSchema":true,"serviceAccountEmail":"a@example.com"}}`, 200)
	e.client().publish(`{"n":1}`)
	columns := filepath.Join(e.printed("Tables:"), "shop.sales.orders.schema.json")
	wantText(t, e.awaitStatus("typed", inState(proxy.StateNotFound)).Problem, columns)
	must(t, os.WriteFile(columns, []byte(`[{"name":"n","type":"INTEGER"}]`), 0o600))
	e.awaitStatus("typed", ackedAtLeast(1))
	if n := strings.Count(e.log.String(), "only Google can apply"); n != 1 {
		t.Errorf("it was logged %d times", n)
	}
}

func TestRESTFollowsGooglesConventions(t *testing.T) {
	t.Parallel()
	const token = "a-token-that-is-long-enough-for-the-api"
	guarded := start(t, "SIDEPOST_API_TOKEN="+token)
	if status := statusOf(t, http.MethodGet, "http://"+guarded.API+"/"); status != http.StatusOK {
		t.Errorf("GET / gave %d", status)
	}
	guarded.rest("GET topics?access_token="+token, "", 200)

	p := start(t, "SIDEPOST_TOPIC=events")
	p.rest("PUT subscriptions/work", `{'topic':'`+topic+`', enableMessageOrdering: "true", labels: {a_b: 'c'},}`, 200, `"enableMessageOrdering":true`, `"a_b":"c"`)
	p.rest("POST topics/events:publish", `{messages: {data: 'aGk='}}`, 200, "messageIds")
	p.rest("POST topics/events:publish", "{messages: {attributes: {a: '\xff'}}}", 400)
	p.rest("POST topics/events:publish", strings.Repeat("[", 1<<20), 400)
	p.rest("PUT topics/new", `{colour: 'red'}`, 400, "colour")
	for _, c := range [][3]string{
		{"POST subscriptions/work:pull?fields=receivedMessages/message(data)", `{maxMessages:1,"returnImmediately":"true"}`, `{"receivedMessages":[{"message":{"data":"aGk="}}]}`},
		{"GET subscriptions/work?fields=name", "", `{"name":"projects/local/subscriptions/work"}`},
		{"GET subscriptions/work?$fields=labels,detached&$outputDefaults=false&quotaUser=x", "", `{"labels":{"a_b":"c"}}`},
	} {
		if got := p.rest(c[0], c[1], 200); got != c[2] {
			t.Errorf("%s gave %s, want %s", c[0], got, c[2])
		}
	}
	for _, query := range []string{"fields=colour", "fields=labels(", "fields=name)", "alt=proto", "callback=f"} {
		p.rest("PUT topics/new?"+query, "", 400)
	}
	p.rest("GET topics/new", "", 404)
	patch := newRequest(t, http.MethodPost, "http://"+p.API+"/v1/projects/local/subscriptions/work", `{subscription:{ackDeadlineSeconds:30},updateMask:'ack_deadline_seconds'}`)
	patch.Header.Set("X-HTTP-Method-Override", "PATCH")
	wantReply(t, patch, 200, `"ackDeadlineSeconds":30`)
	if _, body := ask(t, http.DefaultClient, http.MethodGet, "http://"+p.API+"/v1/"+topic); !json.Valid([]byte(body)) || !strings.Contains(body, "{\n  \"name\": \"") {
		t.Errorf("the reply is not indented as Google's: %q", body)
	}
}
