package api

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
)

// applyMask replaces each masked field of dst with that of src. One that src
// lacks is cleared, and so goes back to its default.
func applyMask[M proto.Message](dst, src M, mask *fieldmaskpb.FieldMask, immutable ...string) error {
	if len(mask.GetPaths()) == 0 {
		return invalid("update_mask is empty; name the fields to change")
	}
	for _, path := range mask.GetPaths() {
		names := strings.Split(path, ".")
		if slices.Contains(immutable, names[0]) {
			return invalid("update_mask: the %s field is not mutable", names[0])
		}
		if !copyField(dst.ProtoReflect(), src.ProtoReflect(), names) {
			return invalid("update_mask: %.100q is not a field of %s", path, dst.ProtoReflect().Descriptor().Name())
		}
	}
	return nil
}

func copyField(dst, src protoreflect.Message, path []string) bool {
	field := dst.Descriptor().Fields().ByName(protoreflect.Name(path[0]))
	switch {
	case field == nil:
		return false
	case len(path) == 1 && src.Has(field):
		dst.Set(field, src.Get(field))
	case len(path) == 1:
		dst.Clear(field)
	case field.Message() == nil || field.IsList() || field.IsMap():
		return false
	case !dst.Has(field) && !src.Has(field): // check the path, but create nothing
		return copyField(dst.NewField(field).Message(), src.Get(field).Message(), path[1:])
	default:
		return copyField(dst.Mutable(field).Message(), src.Get(field).Message(), path[1:])
	}
	return true
}
