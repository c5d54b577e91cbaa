//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/status"
)

// startGooglesEmulator skips the test unless the Google Cloud CLI has it.
func startGooglesEmulator(t *testing.T) *process {
	gcloud, err := exec.LookPath("gcloud")
	if err == nil {
		gcloud, err = filepath.EvalSymlinks(gcloud)
	}
	jars, _ := filepath.Glob(filepath.Join(gcloud, "../../platform/pubsub-emulator/lib/*.jar")) // the pattern is valid
	if err != nil || len(jars) == 0 {
		t.Skip("Google's emulator is not installed")
	}
	p := &process{t: t, API: closedAddress(t)}
	host, port, _ := net.SplitHostPort(p.API)
	p.launch(exec.CommandContext(t.Context(), "java", "-XX:TieredStopAtLevel=1", "-jar", jars[0], "--host="+host, "--port="+port))
	p.awaitLog("Server started")
	return p
}

// covers reports whether ours has everything that theirs has, apart from IDs, times and the wording of errors.
func covers(ours, theirs any) bool {
	switch theirs := theirs.(type) {
	case map[string]any:
		object, _ := ours.(map[string]any)
		for key, value := range theirs {
			isErrorText := key == "message" && theirs["code"] != nil
			varies := isErrorText || slices.Contains([]string{"ackId", "messageId", "messageIds", "publishTime", "expireTime"}, key)
			if object[key] == nil || !varies && !covers(object[key], value) {
				return false
			}
		}
		return true
	case []any:
		list, _ := ours.([]any)
		return slices.EqualFunc(list, theirs, covers)
	default:
		return ours == theirs
	}
}

func TestEmulatorAnswersAsGooglesDoes(t *testing.T) {
	needHeavyTools(t)
	t.Parallel()
	theirs, ours := startGooglesEmulator(t), startEmulator(t, nil).process
	const onTopic = `{"topic":"` + topic + `"`
	// Each reason is a difference that docs/testing.md lists.
	for _, c := range []struct{ call, body, differs string }{
		{"PUT topics/events", "", ""},
		{"PUT topics/events", "", ""},
		{"PUT topics/a", "", ""},
		{"GET topics/absent", "", ""},
		{"PUT topics/labelled", `{"labels":{"a":"b"},"kmsKeyName":"k"}`, ""},
		{"GET topics?pageSize=5", "", ""},
		{"PUT subscriptions/events-sub", `{'topic':'` + topic + `'}`, ""},
		{"PUT subscriptions/orphan", `{"topic":"` + deadTopic + `"}`, ""},
		{"PUT subscriptions/hasty", onTopic + `,"ackDeadlineSeconds":5}`, "deadlines of 1 to 9"},
		{"DELETE subscriptions/hasty", "", "deadlines of 1 to 9"},
		{"PUT subscriptions/pushed", onTopic + `,"pushConfig":{"pushEndpoint":"http://127.0.0.1:1/"},"filter":"attributes:never"}`, ""},
		{"GET topics/events/subscriptions", "", ""},
		{"PATCH subscriptions/events-sub", `{"subscription":{"ackDeadlineSeconds":30},"updateMask":"ackDeadlineSeconds"}`, ""},
		{"POST subscriptions/events-sub:pull", `{maxMessages:1,"returnImmediately":"true"}`, ""},
		{"POST topics/events:publish", `{"messages":[{"data":"aGk=","attributes":{"a":"b"},"orderingKey":"k"}]}`, ""},
		{"POST topics/events:publish", `{"messages":[{}]}`, ""},
		{"POST topics/events:publish", `{}`, ""},
		{"POST subscriptions/events-sub:pull", `{"maxMessages":1}`, ""},
		{"POST subscriptions/events-sub:acknowledge", `{"ackIds":["made-up"]}`, ""},
		{"POST subscriptions/events-sub:acknowledge", `{}`, ""},
		{"POST subscriptions/pushed:modifyPushConfig", `{"pushConfig":{}}`, ""},
		{"PUT snapshots/before", `{"subscription":"` + subscription + `"}`, ""},
		{"POST subscriptions/events-sub:seek", `{"snapshot":"projects/local/snapshots/before"}`, ""},
		{"DELETE topics/labelled", "", ""},
		{"DELETE topics/labelled", "", ""},
		{"GET topics/events:getIamPolicy", "", "IAM"},
	} {
		answer := func(p *process) (reply struct {
			Status int
			Body   any
		}) {
			method, path, _ := strings.Cut(c.call, " ")
			request := newRequest(t, method, "http://"+p.API+"/v1/projects/local/"+path, c.body)
			request.Header.Set("Content-Type", "application/json")
			var text string
			reply.Status, _, text = send(t, http.DefaultClient, request)
			_ = json.Unmarshal([]byte(text), &reply.Body) // not every error of theirs is JSON
			return reply
		}
		got, want := answer(ours), answer(theirs)
		if same := got.Status == want.Status && covers(got.Body, want.Body); same != (c.differs == "") {
			t.Errorf("%s %s: ours is %v, and theirs %v", c.call, c.body, got, want)
		}
		if c.differs != "" {
			page, err := os.ReadFile("../docs/testing.md")
			must(t, err)
			wantText(t, string(page), c.differs)
		}
	}

	overGRPC := func(p *process) (outcomes []string) {
		c := p.client()
		note := func(_ any, err error) { outcomes = append(outcomes, status.Code(err).String()) }
		note(c.TopicAdminClient.CreateTopic(c.ctx, &pubsubpb.Topic{Name: topic}))
		note(c.TopicAdminClient.CreateTopic(c.ctx, &pubsubpb.Topic{Name: "events"}))
		note(c.SubscriptionAdminClient.GetSubscription(c.ctx, &pubsubpb.GetSubscriptionRequest{Subscription: deadSubscription}))
		note(c.SubscriptionAdminClient.Pull(c.ctx, &pubsubpb.PullRequest{Subscription: subscription}))
		stream, err := c.SubscriptionAdminClient.StreamingPull(c.ctx)
		must(t, err)
		must(t, stream.Send(&pubsubpb.StreamingPullRequest{Subscription: subscription, StreamAckDeadlineSeconds: 10}))
		response, err := stream.Recv()
		must(t, err)
		m := response.GetReceivedMessages()[0]
		return append(outcomes, fmt.Sprint(string(m.GetMessage().GetData()), m.GetMessage().GetAttributes(), m.GetDeliveryAttempt()))
	}
	if got, want := overGRPC(ours), overGRPC(theirs); !slices.Equal(got, want) {
		t.Errorf("over gRPC ours gives %q, and theirs %q", got, want)
	}
}

func TestProductionTerraformAppliesAndLeavesAnEmptyPlan(t *testing.T) {
	needHeavyTools(t)
	t.Parallel()
	needProgram(t, "tofu")
	program, err := exec.LookPath("tofu") // its provider is beside it, as conda-forge installs them
	must(t, err)
	e, dir := startEmulator(t, nil), t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/terraform")))
	// The provider asks Google who its token belongs to.
	nowhere := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(nowhere.Close)
	env := []string{"HOME=" + dir, "HTTPS_PROXY=" + nowhere.URL, "CHECKPOINT_DISABLE=1"}
	for line := range strings.Lines(strings.ReplaceAll(example(t, "testing.md", "GOOGLE_PUBSUB_CUSTOM_ENDPOINT"), "127.0.0.1:8085", e.API)) {
		env = append(env, strings.TrimSpace(strings.TrimPrefix(line, "export ")))
	}
	tofu := tool(t, program, env...)
	tofu("-chdir="+dir, "init", "-plugin-dir="+filepath.Join(program, "../../plugins"))
	wantText(t, tofu("-chdir="+dir, "apply", "-auto-approve", "-no-color"), "9 added")
	tofu("-chdir="+dir, "plan", "-detailed-exitcode", "-no-color") // which fails unless it is empty

	e.rest("POST topics/orders:publish", `{"messages":[{"data":"eyJuIjo3fQ=="}]}`, 200)
	e.awaitStatus("orders-table", ackedAtLeast(1))
	rows, err := os.ReadFile(filepath.Join(e.printed("Tables:"), "shop.sales.orders.jsonl"))
	must(t, err)
	wantText(t, string(rows), `"n":7`, `"message_id":`)
	wantText(t, tofu("-chdir="+dir, "destroy", "-auto-approve", "-no-color"), "9 destroyed")
}
