package e2e

import (
	"testing"

	vkit "cloud.google.com/go/pubsub/v2/apiv1"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/api/option"
	"google.golang.org/grpc/codes"

	"github.com/sidepost/sidepost/message"
)

func (c *client) schemas() *vkit.SchemaClient {
	schemas, err := vkit.NewSchemaClient(c.ctx, option.WithGRPCConn(c.conn))
	must(c.t, err)
	return schemas
}

func TestUnwrappedUnionIsRefusedWithTheWrappedForm(t *testing.T) {
	t.Parallel()
	c := start(t, eventSchemaFile(t)).client()
	wantStatus(t, c.tryPublish(`{"s":"x"}`), codes.InvalidArgument, `{"string":"x"}`)
	c.wantEmpty(subscription)
}

func TestSchemaRevisions(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, func(t *testing.T, start launcher) {
		const name = "projects/local/schemas/event"
		define := func(fields string) *pubsubpb.Schema {
			return &pubsubpb.Schema{Type: pubsubpb.Schema_PROTOCOL_BUFFER, Definition: `syntax = "proto3"; message Event {` + fields + `}`}
		}
		p := start(t)
		c := p.client()
		first, err := c.schemas().CreateSchema(c.ctx, &pubsubpb.CreateSchemaRequest{Parent: "projects/local", SchemaId: "event", Schema: define("string a = 1;")})
		must(t, err)
		_, err = c.schemas().CommitSchema(c.ctx, &pubsubpb.CommitSchemaRequest{Name: name, Schema: define("int32 a = 1;")})
		wantStatus(t, err, codes.InvalidArgument, first.GetRevisionId())
		second, err := c.schemas().CommitSchema(c.ctx, &pubsubpb.CommitSchemaRequest{Name: name, Schema: define("string b = 2;")})
		must(t, err)
		_, err = c.TopicAdminClient.CreateTopic(c.ctx, &pubsubpb.Topic{Name: topic, SchemaSettings: &pubsubpb.SchemaSettings{Schema: name, Encoding: pubsubpb.Encoding_JSON}})
		must(t, err)
		_, err = c.SubscriptionAdminClient.CreateSubscription(c.ctx, &pubsubpb.Subscription{Name: subscription, Topic: topic})
		must(t, err)

		p.kill()
		p.restart()
		c = p.client()
		want := map[string]string{`{"a":"x"}`: first.GetRevisionId(), `{"b":"x"}`: second.GetRevisionId()}
		for data := range want {
			must(t, c.tryPublish(data))
		}
		for _, received := range c.pull(subscription, 2) {
			m := received.GetMessage()
			if a := m.GetAttributes(); a[message.SchemaRevisionAttribute] != want[string(m.GetData())] ||
				a[message.SchemaNameAttribute] != name || a[message.SchemaEncodingAttribute] != "JSON" {
				t.Errorf("%s has attributes %v, want revision %s", m.GetData(), a, want[string(m.GetData())])
			}
		}

		third, err := c.schemas().RollbackSchema(c.ctx, &pubsubpb.RollbackSchemaRequest{Name: name, RevisionId: first.GetRevisionId()})
		must(t, err)
		_, err = c.schemas().DeleteSchemaRevision(c.ctx, &pubsubpb.DeleteSchemaRevisionRequest{Name: name + "@" + second.GetRevisionId()})
		must(t, err)
		wantStatus(t, c.tryPublish(`{"b":"x"}`), codes.InvalidArgument, name)
		var listed string
		for revision, err := range c.schemas().ListSchemaRevisions(c.ctx, &pubsubpb.ListSchemaRevisionsRequest{Name: name, PageSize: 1}).All() {
			must(t, err)
			listed += revision.GetRevisionId() + revision.GetDefinition()
		}
		if want := third.GetRevisionId() + first.GetRevisionId(); listed != want {
			t.Errorf("listed %q, want %q", listed, want)
		}

		must(t, c.schemas().DeleteSchema(c.ctx, &pubsubpb.DeleteSchemaRequest{Name: name}))
		wantStatus(t, c.tryPublish(`{"a":"x"}`), codes.FailedPrecondition, "deleted")
	})
}
