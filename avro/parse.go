package avro

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxSchemaDepth bounds the types that are defined one inside another.
const maxSchemaDepth = 200

// Parse reads a schema from its JSON definition.
func Parse(definition string) (*Schema, error) {
	definition = strings.TrimPrefix(definition, "\ufeff")
	var text jsontext.Value
	if err := json.Unmarshal([]byte(definition), &text, repeatedKeys); err != nil {
		return nil, syntaxError(definition, err)
	}
	p := parser{named: map[string]*Type{}, defaults: map[*Field]jsontext.Value{}}
	root, err := p.parse(text, "", maxSchemaDepth)
	if err != nil {
		return nil, err
	}
	if err := validate(root); err != nil {
		return nil, err
	}
	if err := p.encodeDefaults(len(definition)); err != nil {
		return nil, err
	}
	return &Schema{Root: root, Definition: definition}, nil
}

var repeatedKeys = jsontext.AllowDuplicateNames(true)

// A declaration is a type or a field as a definition spells it. Attributes
// that may hold anything without making the schema invalid stay as text.
type declaration struct {
	Type      jsontext.Value   `json:"type"`
	Name      string           `json:"name"`
	Namespace *string          `json:"namespace"`
	Aliases   []string         `json:"aliases"`
	Fields    []jsontext.Value `json:"fields"`
	Symbols   []string         `json:"symbols"`
	Items     jsontext.Value   `json:"items"`
	Values    jsontext.Value   `json:"values"`
	Size      jsontext.Value   `json:"size"`
	Default   jsontext.Value   `json:"default"`
	Logical   jsontext.Value   `json:"logicalType"`
	Precision jsontext.Value   `json:"precision"`
	Scale     jsontext.Value   `json:"scale"`
}

func declare(text jsontext.Value) (*declaration, error) {
	var d declaration
	err := json.Unmarshal(text, &d, repeatedKeys)
	if e, ok := errors.AsType[*json.SemanticError](err); ok && e.JSONPointer != "" {
		return nil, fmt.Errorf("%q has the wrong JSON type", e.JSONPointer[1:])
	}
	if err != nil || d.Type == nil {
		return nil, fmt.Errorf(`%.40s is not an object with a "type"`, text)
	}
	return &d, nil
}

// stringOf returns "" if text is not a JSON string.
func stringOf(text jsontext.Value) string {
	s, err := jsontext.AppendUnquote(nil, []byte(text))
	if err != nil {
		return ""
	}
	return string(s)
}

// countOf returns -1 if text is not a whole number from 0 to 2³¹-1.
func countOf(text jsontext.Value) int {
	n, err := strconv.ParseUint(string(text), 10, 31)
	if err != nil {
		return -1
	}
	return int(n)
}

type parser struct {
	named    map[string]*Type
	records  []*Type                   // in order of definition
	defaults map[*Field]jsontext.Value // those yet to be encoded
}

func (p *parser) parse(text jsontext.Value, namespace string, depth int) (*Type, error) {
	if depth == 0 {
		return nil, fmt.Errorf("types are nested more than %d deep", maxSchemaDepth)
	}
	switch text.Kind() {
	case '"':
		return p.lookup(stringOf(text), namespace)
	case '[':
		return p.union(text, namespace, depth-1)
	}
	d, err := declare(text)
	if err != nil {
		return nil, err
	}
	var t *Type
	switch stringOf(d.Type) {
	case "record", "error":
		t, err = p.record(d, namespace, depth-1)
	case "enum":
		t, err = p.enum(d, namespace)
	case "fixed":
		t, err = p.fixed(d, namespace)
	case "array":
		t, err = p.collection(Array, "items", d.Items, namespace, depth-1)
	case "map":
		t, err = p.collection(Map, "values", d.Values, namespace, depth-1)
	default:
		// A named type is shared, so only its own definition may annotate it.
		t, err = p.parse(d.Type, namespace, depth-1)
		if err == nil && t.Name == "" {
			t.annotate(d)
		}
	}
	return t, err
}

func (p *parser) lookup(name, namespace string) (*Type, error) {
	if i := slices.Index(kindNames[:Record], name); i >= 0 {
		return &Type{Kind: Kind(i)}, nil
	}
	for _, full := range []string{qualify(name, namespace), name} {
		if t := p.named[full]; t != nil {
			return t, nil
		}
	}
	if slices.Contains(kindNames, name) {
		return nil, fmt.Errorf(`type %q needs an object of its own: "type": {"type": %[1]q, ...}`, name)
	}
	return nil, fmt.Errorf("unknown type %.80q: use one of %s, or define it before this point", name, strings.Join(kindNames[:Record], ", "))
}

func qualify(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func (p *parser) define(kind Kind, d *declaration, namespace string) (*Type, error) {
	if d.Namespace != nil {
		namespace = *d.Namespace
	}
	t := &Type{Kind: kind, Name: qualify(d.Name, namespace), aliases: d.Aliases, positions: map[string]int{}}
	if len(t.Name) > maxNameBytes {
		return nil, fmt.Errorf("the full name %.40s… has more than %d bytes; use a shorter name or namespace", t.Name, maxNameBytes)
	}
	switch {
	case unqualified(t.Name) == "":
		return nil, fmt.Errorf(`the %s needs a "name"`, kind)
	case slices.Contains(kindNames[:Record], t.Name):
		return nil, fmt.Errorf("the %s may not be named %q, which is a primitive type", kind, t.Name)
	case p.named[t.Name] != nil:
		return nil, fmt.Errorf("type %q is defined twice; the second time, give only its name", t.Name)
	}
	p.named[t.Name] = t
	return t, nil
}

func (p *parser) record(d *declaration, namespace string, depth int) (*Type, error) {
	t, err := p.define(Record, d, namespace)
	if err != nil {
		return nil, err
	}
	if d.Fields == nil {
		return nil, fmt.Errorf(`record %q needs "fields"`, t.Name)
	}
	p.records = append(p.records, t)
	namespace = t.Name[:max(0, strings.LastIndexByte(t.Name, '.'))]
	t.Fields = make([]Field, len(d.Fields))
	for i, text := range d.Fields {
		field, err := declare(text)
		if err != nil {
			return nil, fmt.Errorf("field %d of record %q: %w", i+1, t.Name, err)
		}
		if field.Name == "" || strings.Contains(field.Name, ".") {
			return nil, fmt.Errorf(`field %d of record %q needs a "name", without dots`, i+1, t.Name)
		}
		f := &t.Fields[i]
		*f = Field{Name: field.Name, hasDefault: field.Default != nil, aliases: field.Aliases}
		if f.Type, err = p.parse(field.Type, namespace, depth); err != nil {
			return nil, inField(f.Name, err)
		}
		if f.hasDefault {
			p.defaults[f] = field.Default
		}
		t.positions[f.Name] = i
	}
	return t, nil
}

func (p *parser) enum(d *declaration, namespace string) (*Type, error) {
	t, err := p.define(Enum, d, namespace)
	if err != nil {
		return nil, err
	}
	t.Symbols = d.Symbols
	for i, symbol := range t.Symbols {
		if _, seen := t.positions[symbol]; seen {
			return nil, fmt.Errorf("enum %q has the symbol %q twice", t.Name, symbol)
		}
		t.positions[symbol] = i
	}
	_, t.defaultsSymbol = t.positions[stringOf(d.Default)]
	return t, nil
}

func (p *parser) fixed(d *declaration, namespace string) (*Type, error) {
	t, err := p.define(Fixed, d, namespace)
	if err != nil {
		return nil, err
	}
	t.Size = countOf(d.Size)
	if t.Size < 0 {
		return nil, fmt.Errorf(`fixed %q needs a "size", a whole number of bytes`, t.Name)
	}
	t.annotate(d)
	return t, nil
}

func (p *parser) collection(kind Kind, key string, text jsontext.Value, namespace string, depth int) (*Type, error) {
	if text == nil {
		return nil, fmt.Errorf("the %s needs %q", kind, key)
	}
	elem, err := p.parse(text, namespace, depth)
	return &Type{Kind: kind, Elem: elem}, err
}

func (p *parser) union(text jsontext.Value, namespace string, depth int) (*Type, error) {
	var branches []jsontext.Value
	if err := json.Unmarshal(text, &branches, repeatedKeys); err != nil {
		return nil, err
	}
	t := &Type{Kind: Union, positions: map[string]int{}}
	for i, text := range branches {
		branch, err := p.parse(text, namespace, depth)
		if err != nil {
			return nil, err
		}
		if branch.Kind == Union {
			return nil, errors.New("a union may not hold another union directly")
		}
		t.Branches = append(t.Branches, branch)
		t.positions[branch.String()] = i
	}
	return t, nil
}
