package backend

import (
	"context"
	"fmt"
	"slices"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/rules/schema"
	"github.com/sidepost/sidepost/sources/jetstream"
)

// shareSchema adds a declared schema to the revisions that the replicas share,
// and returns them all with that one first.
func shareSchema(ctx context.Context, b *jetstream.Broker, declared *pubsubpb.Schema) (history schema.History, err error) {
	err = b.Revise(ctx, declared.GetName(), func(record []byte) (revised []byte, err error) {
		history, revised, err = withRevision(record, declared)
		return revised, err
	})
	if err != nil {
		return nil, fmt.Errorf("declare schema %s: %w", declared.GetName(), err)
	}
	return history, nil
}

// withRevision returns a stored history with the declared revision first, and the record of it.
func withRevision(record []byte, declared *pubsubpb.Schema) (schema.History, []byte, error) {
	declared = schema.WithRevisionID(declared)
	history, err := readHistory(record)
	if err != nil {
		return nil, nil, err
	}
	if i := history.Index(declared.GetRevisionId()); i >= 0 {
		return slices.Concat(history[i:i+1], history[:i], history[i+1:]), record, nil
	}
	if history, err = history.With(declared); err != nil {
		return nil, nil, fmt.Errorf("%w; %s", err, incompatibleRemedy)
	}
	var list pubsubpb.ListSchemaRevisionsResponse
	for _, kept := range history {
		list.Schemas = append(list.Schemas, kept.Schema)
	}
	record, err = proto.Marshal(&list)
	return history, record, err
}

func readHistory(record []byte) (schema.History, error) {
	var list pubsubpb.ListSchemaRevisionsResponse
	if err := proto.Unmarshal(record, &list); err != nil {
		return nil, fmt.Errorf("decode the stored revisions: %w", err)
	}
	var history schema.History
	for _, revision := range list.GetSchemas() {
		history = append(history, schema.Keep(revision))
	}
	return history, nil
}
