package e2e

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sidepost/sidepost/internal/standin/googletest"
)

var heavyTools = flag.Bool("heavy-tools", false, "also run gcloud, OpenTofu and Google's emulator, which take a minute of CPU")

func needHeavyTools(t *testing.T) {
	t.Helper()
	if !*heavyTools {
		t.Skip("give -heavy-tools, as .ci/run does")
	}
}

// needProgram skips the test without a program that CI installs.
func needProgram(t *testing.T, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") != "true" {
		t.Skip(program + " is not installed")
	}
}

func needNodePackages(t *testing.T) {
	t.Helper()
	if _, err := os.Stat("testdata/node/node_modules"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("run npm ci in e2e/testdata/node")
	}
}

// tool returns a way to run one of Google's clients, with a stand-in for the
// metadata server. Each run must succeed, and gives its output.
func tool(t *testing.T, program string, env ...string) func(args ...string) string {
	env = slices.Concat(googletest.New(t).Env(), []string{"PATH=" + os.Getenv("PATH")}, env)
	return func(args ...string) string {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
		defer cancel()
		var stderr strings.Builder
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Env, cmd.Stderr = env, &stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s %q: %v\n%s%s", program, args, err, out, &stderr)
		}
		return string(out)
	}
}

// nodeScript runs a script of testdata/node against a sidecar. Its argument is the token issuer's URL.
func nodeScript(t *testing.T, script string, p *process, env ...string) {
	t.Helper()
	needNodePackages(t)
	node := tool(t, "node", append(env, "PUBSUB_EMULATOR_HOST="+p.API, "METADATA_SERVER_DETECTION=none")...)
	wantText(t, node("testdata/node/"+script, "http://"+p.Health), "passed")
}

func TestNodeClient(t *testing.T) {
	t.Parallel()
	nodeScript(t, "scenario.js", start(t))
	nodeScript(t, "scenario.js", startOnJetStream(t), "ON_JETSTREAM=true")
}

func TestNodeFunctionReceivesACloudEventAndVerifiesItsToken(t *testing.T) {
	t.Parallel()
	nodeScript(t, "receiver.js", start(t, "SIDEPOST_PUSH_CLOUDEVENTS=true"))
}

func TestGcloud(t *testing.T) {
	needHeavyTools(t)
	t.Parallel()
	if _, err := exec.LookPath("gcloud"); err != nil {
		t.Skip("gcloud is not installed")
	}
	metadata := googletest.New(t).Env()[0]
	run := tool(t, "gcloud",
		"CLOUDSDK_API_ENDPOINT_OVERRIDES_PUBSUB=http://"+start(t).API+"/",
		"CLOUDSDK_AUTH_DISABLE_CREDENTIALS=true",
		"CLOUDSDK_CORE_PROJECT=local",
		"CLOUDSDK_CONFIG="+t.TempDir(),
		"CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK=true",
		"CLOUDSDK_CORE_DISABLE_USAGE_REPORTING=true",
		"CLOUDSDK_CORE_CHECK_GCE_METADATA=false",
		"CLOUDSDK_CORE_DISABLE_PROMPTS=true",
		strings.Replace(metadata, "_HOST=", "_ROOT=", 1)) // gcloud's own name for the variable
	gcloud := func(line string) string {
		t.Helper()
		return run(strings.Fields("pubsub " + line)...)
	}

	gcloud(`schemas create order --type=avro --definition={"type":"record","name":"Order","fields":[{"name":"n","type":"int"}]}`)
	gcloud("topics create orders --schema=order --message-encoding=json")
	gcloud("subscriptions create rush --topic=orders --enable-message-ordering --enable-exactly-once-delivery --message-filter=attributes:rush")
	gcloud("snapshots create before --subscription=rush")
	gcloud(`topics publish orders --message={"n":1} --ordering-key=k`)
	gcloud(`topics publish orders --message={"n":2} --ordering-key=k --attribute=rush=yes`)
	wantRushOrder := func() {
		t.Helper()
		got := gcloud("subscriptions pull rush --auto-ack --limit=10 --format=value(message.data,message.orderingKey,ackStatus)")
		if wantText(t, got, `{"n":2}`, "\tk\t", "SUCCESS"); strings.Count(got, "\n") != 1 {
			t.Errorf("pulled %q, want one message", got)
		}
	}
	wantRushOrder()
	gcloud("subscriptions seek rush --snapshot=before")
	wantRushOrder()
	wantText(t, gcloud("subscriptions update rush --ack-deadline=90 --format=json"), `"ackDeadlineSeconds": 90`)
	wantText(t, gcloud("topics add-iam-policy-binding orders --member=allUsers --role=roles/pubsub.publisher"), "allUsers")
}

func outputOf(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	return outputOf(t, cmd)
}
