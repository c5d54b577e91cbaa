package e2e

import (
	"net"
	"net/http"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
)

func startWithTopic(t *testing.T) *process {
	t.Helper()
	p := start(t)
	p.rest("PUT topics/events", "", 200)
	return p
}

// valueOf returns the first string that a key has in compact JSON.
func valueOf(reply, key string) string {
	_, rest, _ := strings.Cut(reply, `"`+key+`":"`)
	value, _, _ := strings.Cut(rest, `"`)
	return value
}

func TestRESTCarriesAMessage(t *testing.T) {
	t.Parallel()
	p := start(t)
	silent, err := net.Dial("tcp", p.API) // it delays neither calls nor the exit
	must(t, err)
	defer silent.Close()

	p.rest("PUT topics/orders", "", 200, `"name":"projects/local/topics/orders"`)
	p.rest("PUT subscriptions/once", `{"topic":"projects/local/topics/orders","enable_exactly_once_delivery":true}`, 200, `"ackDeadlineSeconds":60`)
	p.rest("GET subscriptions/once?$alt=json;enum-encoding=int", "", 200, `"state":1`)
	p.rest("GET topics/orders/subscriptions?alt=json", "", 200, "subscriptions/once")
	p.rest("POST topics/orders:publish", `{"messages":[{"data":"aGk="}]}`, 200, "messageIds")
	ids := `{"ackIds":["` + valueOf(p.rest("POST subscriptions/once:pull", `{"maxMessages":1}`, 200, `"data":"aGk="`), "ackId") + `"]}`
	p.rest("POST subscriptions/once:acknowledge", ids, 200)
	p.rest("POST subscriptions/once:modifyAckDeadline", ids, 400, `"@type":"type.googleapis.com/google.rpc.ErrorInfo"`, "PERMANENT_FAILURE_INVALID_ACK_ID")
	if got := p.rest("POST subscriptions/once:pull", `{"maxMessages":1,"returnImmediately":true}`, 200); got != "{}" {
		t.Errorf("an empty pull is %s, want {}", got)
	}
	p.rest("POST subscriptions/once:detach", "", 200)
	p.rest("POST subscriptions/once:pull", `{"maxMessages":1}`, 400, "FAILED_PRECONDITION")
	p.stop()
}

func TestUpdateMasks(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, func(t *testing.T, start launcher) {
		p := start(t, "SIDEPOST_TOPIC=events")
		p.rest("PUT subscriptions/work", `{"topic":"`+topic+`"}`, 200)
		const patch = "PATCH subscriptions/work"
		p.rest(patch, `{"subscription":{"ackDeadlineSeconds":30,"labels":{"a":"b"}},"updateMask":"ackDeadlineSeconds,labels"}`, 200, `"ackDeadlineSeconds":30`, `"a":"b"`)
		p.rest(patch+"?updateMask=ack_deadline_seconds", `{"subscription":{"ackDeadlineSeconds":40,"labels":{"a":"c"}}}`, 200, `"ackDeadlineSeconds":40`, `"a":"b"`)
		p.rest(patch, `{"update_mask":"ack_deadline_seconds"}`, 200, `"ackDeadlineSeconds":10`)
		p.rest(patch, `{"updateMask":"filter"}`, 400, "not mutable")
		p.rest(patch, `{"updateMask":"colour"}`, 400, "colour")
		p.rest(patch, `{}`, 400, "update_mask is empty")
	})
}

func TestPaging(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, func(t *testing.T, start launcher) {
		p := start(t, "SIDEPOST_TOPIC=events")
		p.rest("PUT topics/first", "", 200)
		p.rest("PUT topics/second", "", 200)
		token := valueOf(p.rest("GET topics?pageSize=2", "", 200, "topics/events", "topics/first"), "nextPageToken")
		p.rest("DELETE topics/first", "", 200)
		if last := p.rest("GET topics?page_size=2&pageToken="+token, "", 200, "topics/second"); strings.Count(last, `"name"`) != 1 || strings.Contains(last, "nextPageToken") {
			t.Errorf("the last page is %s, want one topic and no token", last)
		}
	})
}

func TestSchemaRevisionsOverREST(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, func(t *testing.T, start launcher) {
		p := start(t)
		const definition = `{"type":"PROTOCOL_BUFFER","definition":"syntax = 'proto3'; message M {}"}`
		p.rest("POST schemas:validate", `{"schema":`+definition+`}`, 200)
		first := valueOf(p.rest("POST schemas?schemaId=order", definition, 200), "revisionId")
		p.rest("POST schemas:validateMessage", `{"name":"projects/local/schemas/order","message":"e30=","encoding":"JSON"}`, 200)
		p.rest("POST schemas/order:commit", `{"schema":`+definition+`}`, 200)
		p.rest("POST schemas/order:rollback", `{"revisionId":"`+first+`"}`, 200)
		p.rest("GET schemas/order:listRevisions?view=FULL", "", 200, first, "proto3")
		p.rest("GET schemas?view=2", "", 200, "proto3")
		p.rest("DELETE schemas/order@"+first+":deleteRevision", "", 200)
		p.rest("GET schemas/order@"+first, "", 404, "revision")
	})
}

func TestRESTErrors(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, func(t *testing.T, start launcher) {
		p := start(t, "SIDEPOST_TOPIC=events")
		p.rest("GET topics/missing", "", 404, `{"error":{"code":404,`, `"status":"NOT_FOUND"`)
		p.rest("POST topics/events:shout", "", 404, "NOT_FOUND")
		p.rest("PUT topics/events", "", 409, "ALREADY_EXISTS")
		p.rest("PUT topics/google", "", 400, "INVALID_ARGUMENT")
		p.rest("PUT topics/new", `{"colour":"red"}`, 400, "colour")
		p.rest("POST topics/events:publish", `{"messages":[{"attributes":{"cut":"\ud83d"}}]}`, 400, "half of a surrogate pair")
		p.rest("POST topics/events:publish", `{"messages":[{"data":"not base64!"}]}`, 400, "write it in base64")
		p.rest("GET topics?pageSize=many", "", 400, "pageSize")
		p.rest("GET topics?pageToken=made-up", "", 400, "page_token")
		p.rest("PUT subscriptions/hasty", `{"topic":"`+topic+`","ackDeadlineSeconds":5}`, 400, "INVALID_ARGUMENT")
		p.rest("POST topics/events:publish", `{"messages":[`+strings.Repeat(`{"data":"aGk="},`, 1000)+`{"data":"aGk="}]}`, 400, "1001 messages")
		p.rest("POST topics/events:publish", strings.Repeat(" ", 10<<20+1), 400, "10485760")
	})
}

func TestRESTChecksAccess(t *testing.T) {
	t.Parallel()
	const token = "a-token-that-is-long-enough-for-the-api"
	p := start(t, "SIDEPOST_API_TOKEN="+token)
	request := newRequest(t, http.MethodPut, "http://"+p.API+"/v1/"+topic, "")
	wantReply(t, request, 401, "UNAUTHENTICATED")
	request.Header.Set("Authorization", "Bearer "+token)
	wantReply(t, request, 200, topic)
	request.Header.Set("Sec-Fetch-Site", "cross-site")
	wantReply(t, request, 403, "PERMISSION_DENIED")
}

func TestPoliciesLastAsLongAsTheirResource(t *testing.T) {
	t.Parallel()
	p := startWithTopic(t)
	resources := []struct{ name, create, body string }{
		{"topics/kept", "PUT topics/kept", ""},
		{"subscriptions/kept", "PUT subscriptions/kept", `{"topic":"` + topic + `"}`},
		{"snapshots/kept", "PUT snapshots/kept", `{"subscription":"projects/local/subscriptions/kept"}`},
		{"schemas/kept", "POST schemas?schemaId=kept", `{"type":"PROTOCOL_BUFFER","definition":"syntax = 'proto3'; message M {}"}`},
	}
	const policy = `{"policy":{"etag":"ACAB","bindings":[{"role":"roles/viewer","members":["allUsers"]}]}}`
	for _, r := range resources {
		p.rest(r.create, r.body, 200)
		p.rest("GET "+r.name+":getIamPolicy?options.requestedPolicyVersion=3", "", 200, `{"etag":"ACAB"}`)
		p.rest("POST "+r.name+":setIamPolicy", policy, 200, "allUsers")
		p.rest("POST "+r.name+":setIamPolicy", policy, 409, "ABORTED")
		p.rest("POST "+r.name+":testIamPermissions", `{"permissions":["pubsub.topics.get"]}`, 200, "pubsub.topics.get")
	}
	p.kill()
	p.restart()
	for _, r := range resources {
		p.rest("GET "+r.name+":getIamPolicy", "", 200, "allUsers")
		p.rest("DELETE "+r.name, "", 200)
		p.rest("GET "+r.name+":getIamPolicy", "", 404)
		p.rest(r.create, r.body, 200)
		p.rest("GET "+r.name+":getIamPolicy", "", 200, `{"etag":"ACAB"}`)
	}
}

func TestNineMegabytesPassAndElevenAreRefusedForGood(t *testing.T) {
	t.Parallel()
	c := startWithTopic(t).client()
	const name = "projects/local/subscriptions/large"
	_, err := c.SubscriptionAdminClient.CreateSubscription(c.ctx, &pubsubpb.Subscription{Name: name, Topic: topic})
	must(t, err)
	large := strings.Repeat("x", 9e6)
	c.publish(large)
	// Google's client lifts this limit only on connections that it dials itself.
	pulled, err := pubsubpb.NewSubscriberClient(c.conn).Pull(c.ctx, &pubsubpb.PullRequest{Subscription: name, MaxMessages: 1}, grpc.MaxCallRecvMsgSize(10e6))
	must(t, err)
	if got := pulled.GetReceivedMessages()[0].GetMessage().GetData(); string(got) != large {
		t.Errorf("got %d bytes, which are not those published", len(got))
	}
	_, err = c.TopicAdminClient.Publish(c.ctx, &pubsubpb.PublishRequest{Topic: topic, Messages: []*pubsubpb.PubsubMessage{{Data: make([]byte, 11e6)}}})
	wantStatus(t, err, codes.InvalidArgument, "limit")
}

func TestHealthAndReflection(t *testing.T) {
	t.Parallel()
	c := start(t).client()
	health, err := healthpb.NewHealthClient(c.conn).Check(c.ctx, &healthpb.HealthCheckRequest{})
	must(t, err)
	if health.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		t.Errorf("health is %v", health)
	}
	stream, err := reflectionpb.NewServerReflectionClient(c.conn).ServerReflectionInfo(c.ctx)
	must(t, err)
	must(t, stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
	services, err := stream.Recv()
	must(t, err)
	wantText(t, services.String(), "google.pubsub.v1.Publisher", "google.iam.v1.IAMPolicy")
}
