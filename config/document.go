package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/internal/redact"
	"github.com/sidepost/sidepost/internal/textfile"
	"github.com/sidepost/sidepost/internal/units"
	"github.com/sidepost/sidepost/rules"
)

// node is a value in a file, with its place there and somewhere to put faults.
type node struct {
	file, path string
	yaml       *yaml.Node
	faults     *rules.Faults
}

// readDocuments returns the documents of the YAML or JSON file that a variable
// names. The list commands of gcloud print many.
func (l *loader) readDocuments(name, file string) []node {
	text, err := textfile.Read(file)
	if err != nil {
		l.report(name, "%s", unreadable(err))
		return nil
	}
	var documents []node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		place := file
		if len(documents) > 0 {
			place = fmt.Sprintf("%s, document %d", file, len(documents)+1)
		}
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		} else if err == nil {
			err = document.Decode(new(any)) // finds repeated keys and runaway aliases
		}
		if err != nil {
			cause := strings.Join(strings.Fields(err.Error()), " ")
			if bytes.ContainsAny(text, "\t\u00a0") { // an editor shows neither
				cause += "; it has tabs or no-break spaces, where YAML needs plain spaces"
			}
			l.faults.Addf(place, "", "must be YAML or JSON: %s", cause)
			return documents
		}
		if n := (node{file: place, faults: &l.faults}).child("", document.Content[0]); !n.isNull() {
			documents = append(documents, n)
		}
	}
	if len(documents) == 0 {
		l.report(name, "is empty; it must hold YAML or JSON")
	}
	return documents
}

func (n node) place() string {
	if n.path == "" {
		return n.file
	}
	return n.file + ": " + n.path
}

func (n node) child(key string, value *yaml.Node) node {
	if value != nil && value.Alias != nil {
		value = value.Alias
	}
	n.path, n.yaml = strings.Trim(n.path+"."+key, "."), value
	return n
}

// origin is the [origin] of a resource that n declares.
func (n node) origin(f rules.Fault) rules.Fault {
	f.Setting = n.child(camel(f.Setting), nil).place()
	return f
}

func (n node) isList() bool { return n.yaml.Kind == yaml.SequenceNode }
func (n node) isNull() bool { return n.yaml.ShortTag() == "!!null" }

// text returns a scalar as it was typed, without quotes: 1.10 does not become 1.1.
func (n node) text() (string, bool) {
	if n.isNull() {
		return "", true
	}
	return n.yaml.Value, n.yaml.Kind == yaml.ScalarNode
}

// faultf records a fault. It shows only a scalar, and that as if it were a
// URL, as an endpoint may have been put in the wrong place.
func (n node) faultf(format string, args ...any) {
	text, _ := n.text()
	n.faults.Addf(n.place(), redact.URL(text), format, args...)
}

func (n node) items() []node {
	if !n.isList() {
		n.faultf("must be a list")
		return nil
	}
	items := make([]node, len(n.yaml.Content))
	for i, value := range n.yaml.Content {
		items[i] = n.child("", value)
		items[i].path = fmt.Sprintf("%s[%d]", n.path, i)
	}
	return items
}

// entries returns the values of a mapping, with any that it merges in.
func (n node) entries() (entries map[string]node, ok bool) {
	var values map[string]yaml.Node
	ok = n.yaml.Decode(&values) == nil
	entries = map[string]node{}
	for key, value := range values {
		entries[key] = n.child(key, &value)
	}
	return entries, ok
}

func (n node) has(key string) bool {
	entries, _ := n.entries()
	return entries[key].yaml != nil
}

// members yields the values of a mapping, other than null, each under its
// spelling in known. A key may be in camel or snake case; any other is a fault.
func (n node) members(known []string) iter.Seq2[string, node] {
	return func(yield func(string, node) bool) {
		members, ok := n.entries()
		if !ok {
			n.faultf("must be a mapping of fields")
		}
		seen := map[string]bool{}
		for _, key := range slices.Sorted(maps.Keys(members)) {
			i := slices.IndexFunc(known, func(name string) bool { return fold(name) == fold(key) })
			switch {
			case i < 0 && len(known) == 0:
				n.faults.Addf(n.child(key, nil).place(), "", "unknown field; there are none here")
			case i < 0:
				n.faults.Addf(n.child(key, nil).place(), "", "unknown field; the nearest is %s", nearest(key, known))
			case seen[known[i]]:
				n.faults.Addf(n.child(key, nil).place(), "", "is given twice, in two spellings; keep one")
			case !members[key].isNull():
				seen[known[i]] = true
				if !yield(known[i], n.child(known[i], members[key].yaml)) {
					return
				}
			}
		}
	}
}

// decodeMessage fills m field by field, because protojson stops at its first
// fault and places it only in the converted JSON. It returns the values of
// the extra keys, which are allowed beside m's fields.
func (n node) decodeMessage(m protoreflect.Message, extra ...string) map[string]node {
	fields := m.Descriptor().Fields()
	known := slices.Clone(extra)
	for i := range fields.Len() {
		known = append(known, fields.Get(i).JSONName())
	}
	extras := map[string]node{}
	for key, value := range n.members(known) {
		if field := fields.ByJSONName(key); field != nil {
			value.decodeField(m, field)
		} else {
			extras[key] = value
		}
	}
	return extras
}

func (n node) decodeField(m protoreflect.Message, field protoreflect.FieldDescriptor) {
	if oneof := field.ContainingOneof(); oneof != nil && m.WhichOneof(oneof) != nil {
		n.faultf("excludes %s; keep one", m.WhichOneof(oneof).JSONName())
		return
	}
	switch message := field.Message(); {
	case message != nil && message.FullName() == "google.protobuf.Duration":
		text, scalar := n.text()
		if scalar && text == "" || field.Name() == "ttl" && strings.EqualFold(text, "never") { // Terraform writes no expiry as ""
			return
		}
		if d, err := units.ParseDuration(text); err != nil {
			n.faultf("%v", err)
		} else {
			m.Set(field, protoreflect.ValueOfMessage(durationpb.New(d).ProtoReflect()))
		}
	case field.IsMap():
		n.decodeTexts(m.Mutable(field).Map())
	case message == nil || message.FullName().Parent() == "google.protobuf":
		alone := m.New().Interface()
		if protojson.Unmarshal(fmt.Appendf(nil, "{%q:%s}", field.JSONName(), n.jsonFor(field)), alone) != nil {
			n.faultf("must be %s", describe(field))
		} else {
			proto.Merge(m.Interface(), alone)
		}
	case field.IsList():
		for _, item := range n.items() {
			item.decodeMessage(m.Mutable(field).List().AppendMutable().Message())
		}
	default:
		n.decodeMessage(m.Mutable(field).Message())
	}
}

// decodeTexts fills a map of strings, the only kind that the API has.
func (n node) decodeTexts(texts protoreflect.Map) {
	entries, ok := n.entries()
	for key, value := range entries {
		text, scalar := value.text()
		texts.Set(protoreflect.ValueOfString(key).MapKey(), protoreflect.ValueOfString(text))
		ok = ok && scalar
	}
	if !ok {
		n.faultf("must be a mapping to text")
	}
}

// jsonFor spells n as protojson reads it for a field, or returns nil.
func (n node) jsonFor(field protoreflect.FieldDescriptor) []byte {
	var value any
	var on bool
	if text, scalar := n.text(); scalar && field.Kind() == protoreflect.StringKind {
		value = text
	} else if field.Kind() == protoreflect.BoolKind && n.yaml.Decode(&on) == nil { // also yes, no, on and off
		value = on
	} else if n.yaml.Decode(&value) != nil {
		return nil
	}
	text, _ := json.Marshal(value)
	return text
}

// describe says what a field takes.
func describe(field protoreflect.FieldDescriptor) string {
	switch kind := field.Kind(); {
	case field.IsList():
		return "a list"
	case kind == protoreflect.BoolKind:
		return "true or false"
	case kind == protoreflect.StringKind:
		return "text; put it in quotes"
	case kind == protoreflect.BytesKind:
		return "base64"
	case kind == protoreflect.MessageKind:
		return "a " + string(field.Message().FullName())
	case kind == protoreflect.EnumKind:
		var names []string
		for i, values := 1, field.Enum().Values(); i < values.Len(); i++ { // the first is "unspecified"
			names = append(names, string(values.Get(i).Name()))
		}
		return "one of " + strings.Join(names, ", ")
	default:
		return "a whole number"
	}
}
