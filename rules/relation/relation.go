// Package relation has the rules that hold between resources, for every broker
// that stores them. Its errors are gRPC statuses.
package relation

import (
	"crypto/rand"
	"encoding/hex"
	"maps"
	"slices"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/rules/schema"
)

// NotFound says that a resource does not exist.
func NotFound(kind, name string) error {
	return status.Errorf(codes.NotFound, "%s %s does not exist", kind, name)
}

// AlreadyExists says that a name is taken.
func AlreadyExists(kind, name string) error {
	return status.Errorf(codes.AlreadyExists, "%s %s already exists", kind, name)
}

// ByName describes resources in the order in which the API lists them.
func ByName[R, D any](resources map[string]R, describe func(R) D) (all []D) {
	for _, name := range slices.Sorted(maps.Keys(resources)) {
		all = append(all, describe(resources[name]))
	}
	return all
}

// CheckAttached fails for a subscription that was detached from its topic.
func CheckAttached(s *pubsubpb.Subscription) error {
	if s.GetDetached() {
		return status.Errorf(codes.FailedPrecondition, "subscription %s is detached", s.GetName())
	}
	return nil
}

// CheckPullable fails for a subscription whose messages go to a destination.
func CheckPullable(s *pubsubpb.Subscription) error {
	if rules.HasDestination(s) {
		return status.Errorf(codes.FailedPrecondition, "%s is a push or export subscription; clear its destination to pull from it", s.GetName())
	}
	return nil
}

// CheckDeadLetterTopic requires a newly named dead-letter topic to exist. Before is nil for a new subscription.
func CheckDeadLetterTopic(s, before *pubsubpb.Subscription, exists func(topic string) bool) error {
	name := s.GetDeadLetterPolicy().GetDeadLetterTopic()
	if name == "" || name == before.GetDeadLetterPolicy().GetDeadLetterTopic() || exists(name) {
		return nil
	}
	return NotFound("dead-letter topic", name)
}

// CheckSchemaSettings requires newly set schema settings to name revisions in
// history, which is that of their schema. Before is nil for a new topic.
func CheckSchemaSettings(topic, before *pubsubpb.Topic, history schema.History) error {
	settings := topic.GetSchemaSettings()
	if settings == nil || proto.Equal(settings, before.GetSchemaSettings()) {
		return nil
	}
	if len(history) == 0 {
		return NotFound("schema", settings.GetSchema())
	}
	if _, err := history.Allowed(settings); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	return nil
}

// Remains is what the subscriptions of a deleted topic still see of it. Their backlogs may rely on its retention.
func Remains(topic *pubsubpb.Topic) *pubsubpb.Topic {
	return &pubsubpb.Topic{Name: resource.DeletedTopic, SchemaSettings: topic.GetSchemaSettings(), MessageRetentionDuration: topic.GetMessageRetentionDuration()}
}

// Orphaned returns a topic's settings once its schema is deleted.
func Orphaned(topic *pubsubpb.Topic) *pubsubpb.Topic {
	topic = proto.CloneOf(topic)
	topic.SchemaSettings.Schema = schema.DeletedName
	return topic
}

// Revision returns one revision of the named schema, or the newest if the ID is empty.
func Revision(history schema.History, name, revisionID string) (schema.Kept, error) {
	if len(history) == 0 {
		return schema.Kept{}, NotFound("schema", name)
	}
	if kept, ok := history.Find(revisionID); ok {
		return kept, nil
	}
	return schema.Kept{}, NotFound("schema revision", name+"@"+revisionID)
}

// WithRevision returns a history with a new first revision, if that and the others can read each other's messages.
func WithRevision(history schema.History, definition *pubsubpb.Schema) (schema.History, error) {
	if len(history) >= rules.MaxRevisions {
		return nil, status.Errorf(codes.FailedPrecondition, "schema %s has %d revisions, which is the limit; delete one that no message needs", definition.GetName(), rules.MaxRevisions)
	}
	var id [4]byte
	_, _ = rand.Read(id[:]) // it never fails
	revision := proto.CloneOf(definition)
	revision.RevisionId, revision.RevisionCreateTime = hex.EncodeToString(id[:]), timestamppb.New(time.Now().Truncate(time.Millisecond))
	history, err := history.With(revision)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "schema %s: %v", definition.GetName(), err)
	}
	return history, nil
}

// WithoutRevision returns the named schema's history less one revision, unless that is the last or one of topics needs it.
func WithoutRevision(history schema.History, name, revisionID string, topics []*pubsubpb.Topic) (schema.History, error) {
	i := history.Index(revisionID)
	if i < 0 {
		return nil, NotFound("schema revision", name+"@"+revisionID)
	}
	if len(history) == 1 {
		return nil, status.Errorf(codes.FailedPrecondition, "%s is the only revision of %s; delete the schema instead", revisionID, name)
	}
	for _, t := range topics {
		if s := t.GetSchemaSettings(); s.GetSchema() == name && (s.GetFirstRevisionId() == revisionID || s.GetLastRevisionId() == revisionID) {
			return nil, status.Errorf(codes.FailedPrecondition, "revision %s bounds the range that %s accepts; update the topic first", revisionID, t.GetName())
		}
	}
	return slices.Delete(slices.Clone(history), i, i+1), nil
}
