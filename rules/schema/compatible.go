package schema

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sidepost/sidepost/avro"
)

// compatible reports why Pub/Sub would refuse to commit newer after older.
// Avro revisions must each read the other's data; a Protocol Buffers revision
// may only add or remove optional fields.
func compatible(older, newer *Revision) error {
	switch {
	case (older.Avro == nil) != (newer.Avro == nil):
		return errors.New("a revision cannot change the schema's type")
	case older.Avro == nil:
		return comparison{}.messages(older.Proto, newer.Proto)
	}
	if err := avro.Resolves(newer.Avro, older.Avro); err != nil {
		return fmt.Errorf("the new revision cannot read data of the old: %w", err)
	}
	if err := avro.Resolves(older.Avro, newer.Avro); err != nil {
		return fmt.Errorf("the old revision cannot read data of the new: %w", err)
	}
	return nil
}

// A comparison holds the pairs of messages that it has met, since they can be recursive.
type comparison map[[2]protoreflect.FullName]bool

func (met comparison) messages(older, newer protoreflect.MessageDescriptor) error {
	pair := [2]protoreflect.FullName{older.FullName(), newer.FullName()}
	if met[pair] {
		return nil
	}
	met[pair] = true
	for i := range newer.Fields().Len() {
		f := newer.Fields().Get(i)
		if older.Fields().ByNumber(f.Number()) == nil && f.Cardinality() != protoreflect.Optional {
			return fmt.Errorf("%s field %s is added; only optional fields may be", f.Cardinality(), f.FullName())
		}
	}
	for i := range older.Fields().Len() {
		was := older.Fields().Get(i)
		is := newer.Fields().ByNumber(was.Number())
		if is == nil {
			is = newer.Fields().ByName(was.Name())
		}
		switch {
		case is == nil && was.Cardinality() != protoreflect.Optional:
			return fmt.Errorf("%s field %s is removed; only optional fields may be", was.Cardinality(), was.FullName())
		case is == nil:
		case declaration(was) != declaration(is):
			return fmt.Errorf("field %s changes from %q to %q; a field cannot be edited", was.FullName(), declaration(was), declaration(is))
		case was.Message() != nil:
			if err := met.messages(was.Message(), is.Message()); err != nil {
				return err
			}
		}
	}
	return nil
}

func declaration(f protoreflect.FieldDescriptor) string {
	return fmt.Sprintf("%s %s %s = %d", f.Cardinality(), f.Kind(), f.Name(), f.Number())
}
