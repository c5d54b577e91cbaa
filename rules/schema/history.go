package schema

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/message"
)

// A History is the revisions of one schema, newest first.
type History []Kept

// Kept is a revision that is compiled when first needed, so that a broker with
// many starts quickly.
type Kept struct {
	*pubsubpb.Schema
	Compiled func() (*Revision, error)
}

// Keep wraps a revision, which must not change afterwards.
func Keep(s *pubsubpb.Schema) Kept {
	return Kept{s, sync.OnceValues(func() (*Revision, error) { return Compile(s) })}
}

// IncompatibleRemedy is the advice for a declared schema that With refuses.
const IncompatibleRemedy = "keep the change compatible, or declare a schema with another name"

// With returns a longer history, if the revision is valid and compatible with all before it.
func (h History) With(s *pubsubpb.Schema) (History, error) {
	kept := Keep(s)
	newer, err := kept.Compiled()
	if err != nil {
		return nil, err
	}
	for _, earlier := range h {
		older, err := earlier.Compiled()
		if err == nil {
			err = compatible(older, newer)
		}
		if err != nil {
			return nil, fmt.Errorf("not compatible with revision %s: %w", earlier.GetRevisionId(), err)
		}
	}
	return append(History{kept}, h...), nil
}

// Index returns the position of a revision, or -1.
func (h History) Index(revisionID string) int {
	return slices.IndexFunc(h, func(k Kept) bool { return k.GetRevisionId() == revisionID })
}

// Find returns a revision, or the newest if the ID is empty.
func (h History) Find(revisionID string) (Kept, bool) {
	for _, kept := range h {
		if revisionID == "" || kept.GetRevisionId() == revisionID {
			return kept, true
		}
	}
	return Kept{}, false
}

// Allowed returns the revisions that a topic accepts.
func (h History) Allowed(settings *pubsubpb.SchemaSettings) (History, error) {
	newest := h.Index(cmp.Or(settings.GetLastRevisionId(), h[0].GetRevisionId()))
	oldest := h.Index(cmp.Or(settings.GetFirstRevisionId(), h[len(h)-1].GetRevisionId()))
	if newest < 0 || oldest < newest {
		return nil, fmt.Errorf("first_revision_id and last_revision_id must be revisions of %s, the older one first", h[0].GetName())
	}
	return h[newest : oldest+1], nil
}

// Mark gives m the attributes that name the newest revision that it fits. If
// there is none, it says why m does not fit the newest.
func (h History) Mark(m *message.Message, encoding pubsubpb.Encoding) error {
	var misfit error
	for _, kept := range h {
		revision, err := kept.Compiled()
		if err == nil {
			err = revision.Check(m.Data, encoding)
		}
		if err == nil {
			m.Attributes = m.Attributes.Merge(
				message.Attribute{Key: message.SchemaEncodingAttribute, Value: encoding.String()},
				message.Attribute{Key: message.SchemaNameAttribute, Value: kept.GetName()},
				message.Attribute{Key: message.SchemaRevisionAttribute, Value: kept.GetRevisionId()},
			)
			return nil
		}
		misfit = cmp.Or(misfit, err)
	}
	return misfit
}

// WithRevisionID gives a declared schema an ID made from its definition, unless it has one.
func WithRevisionID(s *pubsubpb.Schema) *pubsubpb.Schema {
	if s.GetRevisionId() == "" {
		compiled, _ := proto.MarshalOptions{Deterministic: true}.Marshal(s.GetCompiledProtoSchema()) // Load has compiled it
		s = proto.CloneOf(s)
		s.RevisionId = fmt.Sprintf("%.4x", sha256.Sum256(append(compiled, s.GetDefinition()...)))
	}
	return s
}

// CheckDeclared returns what stands against declaring the schemas, and the topics that
// use them. historyWith gives the revisions that a schema would then have.
func CheckDeclared(schemas []*pubsubpb.Schema, topics []*pubsubpb.Topic, historyWith func(*pubsubpb.Schema) (History, error)) error {
	var faults []error
	for _, want := range schemas {
		history, err := historyWith(want)
		for _, t := range topics {
			if err == nil && t.GetSchemaSettings().GetSchema() == want.GetName() {
				_, err = history.Allowed(t.GetSchemaSettings())
			}
		}
		if err != nil {
			faults = append(faults, fmt.Errorf("schema %s: %w", want.GetName(), err))
		}
	}
	return errors.Join(faults...)
}
