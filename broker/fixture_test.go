package broker_test

import (
	"archive/zip"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/iam/apiv1/iampb"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/resource"
)

var fixtureTo = flag.String("write-fixture", "", "write a data folder of the current format to this new zip file")

const (
	fixtureSchema   = "projects/p/schemas/order"
	fixtureSnapshot = "projects/p/snapshots/before"
	fixtureDeleted  = "projects/p/topics/deleted"
	fixtureExports  = "projects/p/topics/exports"
)

// TestWriteFixture is for a new format. The fixture of a released one never changes.
func TestWriteFixture(t *testing.T) {
	if *fixtureTo == "" {
		t.Skip("needs -write-fixture")
	}
	scenario(t, broker.Options{SegmentBytes: 100}, func(r *rig) {
		check := func(_ any, err error) { r.Helper(); r.must(err) }
		avro := func(fields string) *pubsubpb.Schema {
			return &pubsubpb.Schema{Name: fixtureSchema, Type: pubsubpb.Schema_AVRO, Definition: `{"type":"record","name":"Order","fields":[` + fields + `]}`}
		}
		check(r.b.CreateSchema(avro(`{"name":"id","type":"long"}`)))
		check(r.b.CommitSchema(avro(`{"name":"id","type":"long"},{"name":"note","type":"string","default":""}`)))
		r.must(r.b.CreateTopic(&pubsubpb.Topic{Name: fixtureExports, SchemaSettings: &pubsubpb.SchemaSettings{Schema: fixtureSchema, Encoding: pubsubpb.Encoding_JSON}}))
		r.must(r.b.CreateTopic(&pubsubpb.Topic{Name: fixtureDeleted}))
		check(r.b.UpdatePolicy(topic, nil, func(p *iampb.Policy) error {
			p.Bindings = []*iampb.Binding{{Role: "roles/pubsub.publisher", Members: []string{"allUsers"}}}
			return nil
		}))

		r.subscribe("orphan", &settings{Topic: fixtureDeleted})
		check(r.b.Publish(fixtureDeleted, []message.Message{{Data: []byte("left"), Attributes: message.Attributes{{Key: "region", Value: "eu"}}}}))
		r.must(r.b.DeleteTopic(fixtureDeleted))

		r.subscribe("bigquery", &settings{Topic: fixtureExports, BigqueryConfig: &pubsubpb.BigQueryConfig{Table: "p.d.t"}})
		r.subscribe("storage", &settings{Topic: fixtureExports, CloudStorageConfig: &pubsubpb.CloudStorageConfig{Bucket: "archive"}})
		check(r.b.CreateSubscription(&settings{
			Name: "projects/p/subscriptions/push", Topic: fixtureExports, MessageRetentionDuration: durationpb.New(day),
			PushConfig: &pubsubpb.PushConfig{PushEndpoint: "http://localhost/push"},
		}, broker.Declared))
		check(r.b.Publish(fixtureExports, []message.Message{{Data: []byte(`{"id":1}`)}}))
		check(r.b.UpdateSubscription(r.subscribe("detached", &settings{}).name, broker.FromAPI, func(s *settings) error {
			s.Detached = true
			return nil
		}))

		pull := r.subscribe("pull", &settings{DeadLetterPolicy: deadAfter(5)})
		for _, words := range []string{"a1 a2 a3", "b1 b2 b3", "c1 c2 c3"} {
			r.publish(words)
		}
		got := pull.expect("a1 a2 a3 b1 b2 b3 c1 c2 c3")
		pull.ack(got[2:7]...)
		check(r.b.CreateSnapshot(&pubsubpb.Snapshot{Name: fixtureSnapshot}, pull.sub()))
		pull.ack(got[0], got[8])
		pull.nack(got[1])
		ordered := r.subscribe("ordered", &settings{EnableMessageOrdering: true})
		r.publish("k:1 k:2")
		r.publish("k:3")
		ordered.ack(ordered.expect("k:1 k:2 k:3")[0])
		tickets, _ := client{r, "projects/p/subscriptions/storage"}.consume(1)
		check(client{r, "projects/p/subscriptions/storage"}.sub().Intend(broker.Plan{Name: []byte("batch")}, tickets))
		r.must(client{r, "projects/p/subscriptions/push"}.sub().Pause(true))
		synctest.Sleep(time.Second)
		r.must(r.b.Close())

		f, err := os.OpenFile(*fixtureTo, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
		r.must(err)
		archive := zip.NewWriter(f)
		r.must(errors.Join(archive.AddFS(os.DirFS(r.dir)), archive.Close(), f.Close()))
		r.open()
	})
}

// The fake clock always starts when the fixture was written, so nothing in it expires.
func TestEveryFormatOpensWhole(t *testing.T) {
	t.Run("1", func(t *testing.T) { opensWhole(t, "1", "946684800000001", func(client) {}) })
	t.Run("2", func(t *testing.T) {
		opensWhole(t, "2", "9007199263129601", func(c client) {
			client{c.rig, "projects/p/subscriptions/storage"}.wantDoubt(`{"id":1}`)
			equal(c.rig, "paused", client{c.rig, "projects/p/subscriptions/push"}.sub().Paused(), true)
		})
	})
}

// opensWhole takes the ID of one message, and a check of what the format adds.
func opensWhole(t *testing.T, format, id string, more func(client)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, dir: t.TempDir()}
		archive, err := zip.OpenReader(filepath.Join("testdata", "format"+format+".zip"))
		r.must(err)
		r.must(errors.Join(os.CopyFS(r.dir, archive), archive.Close()))
		time.Sleep(time.Hour)
		r.wantHealthy()
		segments, err := filepath.Glob(filepath.Join(r.dir, "topics", "*", "*.seg"))
		r.must(err)
		equal(r, "segments, without the retired one", len(segments), 5)
		r.open()
		defer func() { r.must(r.b.Close()) }()
		named := func(id string) client { return client{r, "projects/p/subscriptions/" + id} }

		equal(r, "topics", len(r.b.Topics()), 3)
		equal(r, "subscriptions", len(r.b.Subscriptions()), 7)
		history, err := r.b.Schema(fixtureSchema)
		r.must(err)
		equal(r, "revisions", len(history), 2)
		policy, err := r.b.Policy(topic)
		r.must(err)
		equal(r, "role", policy.GetBindings()[0].GetRole(), "roles/pubsub.publisher")

		push := named("push").sub()
		equal(r, "endpoint", push.Settings().GetPushConfig().GetPushEndpoint(), "http://localhost/push")
		equal(r, "origin", push.Origin(), broker.Declared)
		equal(r, "schema", push.Topic().GetSchemaSettings().GetSchema(), fixtureSchema)
		equal(r, "table", named("bigquery").sub().Settings().GetBigqueryConfig().GetTable(), "p.d.t")
		equal(r, "bucket", named("storage").sub().Settings().GetCloudStorageConfig().GetBucket(), "archive")
		for _, id := range []string{"push", "bigquery", "storage"} {
			named(id).wantBacklog(1)
		}
		_, err = named("detached").sub().OpenStream(broker.Unlimited, deadline)
		r.wantCode(err, codes.FailedPrecondition)
		equal(r, "orphan's topic", named("orphan").sub().Topic().GetName(), resource.DeletedTopic)
		equal(r, "attribute", named("orphan").expect("left")[0].GetMessage().GetAttributes()["region"], "eu")
		equal(r, "key", named("ordered").expect("k:2 k:3")[0].GetMessage().GetOrderingKey(), "k")

		pull := named("pull")
		failed := pull.expect("a2 c2 k:1 k:2 k:3")[0]
		equal(r, "attempt", failed.GetDeliveryAttempt(), 2)
		equal(r, "ID", failed.GetMessage().GetMessageId(), id)
		more(pull)
		r.must(pull.sub().SeekToSnapshot(fixtureSnapshot))
		r.wantFormat(format)
		r.publish("new")
		r.wantFormat("2")
		pull.expect("a1 a2 c2 c3 k:1 k:2 k:3 new")
	})
}

func (r *rig) wantFormat(want string) {
	r.Helper()
	marker, err := os.ReadFile(filepath.Join(r.dir, "FORMAT"))
	r.must(err)
	equal(r, "marker", string(marker), "sidepost data format "+want+"\n")
}
