package config

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"sigs.k8s.io/yaml"

	"github.com/sidepost/sidepost/internal/redact"
	"github.com/sidepost/sidepost/internal/textfile"
	"github.com/sidepost/sidepost/internal/units"
	"github.com/sidepost/sidepost/rules"
)

// node is a value in a file, with its place there and somewhere to put faults.
type node struct {
	file, path string
	json       json.RawMessage
	faults     *rules.Faults
}

// documentMarker starts a YAML document. The library reads only the first and
// ignores the rest, and gcloud's list commands print many.
var documentMarker = regexp.MustCompile(`(?m)^---`)

// readDocuments returns the documents of the YAML or JSON file that a variable names.
func (l *loader) readDocuments(name, file string) []node {
	text, err := textfile.Read(file)
	if err != nil {
		l.report(name, "%s", unreadable(err))
		return nil
	}
	var documents []node
	for _, document := range documentMarker.Split(string(text), -1) {
		place := file
		if len(documents) > 0 {
			place = fmt.Sprintf("%s, document %d", file, len(documents)+1)
		}
		value, err := yaml.YAMLToJSONStrict([]byte(document))
		if err != nil {
			cause := strings.Join(strings.Fields(err.Error()), " ")
			if strings.ContainsAny(document, "\t\u00a0") { // an editor shows neither
				cause += "; it has tabs or no-break spaces, where YAML needs plain spaces"
			}
			l.faults.Addf(place, "", "must be YAML or JSON: %s", cause)
			return documents
		}
		if string(value) != "null" {
			documents = append(documents, node{file: place, json: value, faults: &l.faults})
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

func (n node) child(key string, value json.RawMessage) node {
	n.path, n.json = strings.TrimPrefix(n.path+"."+key, "."), value
	return n
}

// origin is the [origin] of a resource that n declares.
func (n node) origin(f rules.Fault) rules.Fault {
	f.Setting = n.child(camel(f.Setting), nil).place()
	return f
}

func (n node) isList() bool { return n.json[0] == '[' }

// text returns a scalar as it was written, without quotes.
func (n node) text() (string, bool) {
	var text string
	if json.Unmarshal(n.json, &text) == nil {
		return text, true
	}
	if n.json[0] == '{' || n.isList() {
		return "", false
	}
	return string(n.json), true
}

// faultf records a fault. It shows only a scalar, and that as if it were a
// URL, as an endpoint may have been put in the wrong place.
func (n node) faultf(format string, args ...any) {
	text, _ := n.text()
	n.faults.Addf(n.place(), redact.URL(text), format, args...)
}

func (n node) items() []node {
	var values []json.RawMessage
	if json.Unmarshal(n.json, &values) != nil {
		n.faultf("must be a list")
	}
	items := make([]node, len(values))
	for i, value := range values {
		items[i] = node{n.file, fmt.Sprintf("%s[%d]", n.path, i), value, n.faults}
	}
	return items
}

func (n node) has(key string) bool {
	var members map[string]json.RawMessage
	return json.Unmarshal(n.json, &members) == nil && members[key] != nil
}

// members yields the values of a mapping, other than null, each under its
// spelling in known. A key may be in camel or snake case; any other is a fault.
func (n node) members(known []string) iter.Seq2[string, node] {
	return func(yield func(string, node) bool) {
		var members map[string]json.RawMessage
		if json.Unmarshal(n.json, &members) != nil {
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
			case string(members[key]) != "null":
				seen[known[i]] = true
				if !yield(known[i], n.child(known[i], members[key])) {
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
		text, _ := n.text()
		if d, err := units.ParseDuration(text); err != nil {
			n.faultf("%v", err)
		} else {
			m.Set(field, protoreflect.ValueOfMessage(durationpb.New(d).ProtoReflect()))
		}
	case message == nil || field.IsMap() || message.FullName().Parent() == "google.protobuf":
		alone := m.New().Interface()
		if protojson.Unmarshal(fmt.Appendf(nil, "{%q:%s}", field.JSONName(), n.json), alone) != nil {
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

// describe says what a field takes.
func describe(field protoreflect.FieldDescriptor) string {
	switch kind := field.Kind(); {
	case field.IsMap():
		return "a mapping to text; put numbers in quotes"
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
