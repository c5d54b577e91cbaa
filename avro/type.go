// Package avro reads Avro 1.11 schemas, and checks, walks and converts their
// datums without building them in memory.
//
// The work spent on a datum is bounded by its size, whatever counts it
// declares.
package avro

import "strings"

// A Schema is a parsed definition. It never changes, so goroutines may share it.
type Schema struct {
	Root *Type
	// Definition is the text that was parsed, less any byte order mark.
	Definition string
}

// A Kind is one of Avro's primitive or complex types.
type Kind uint8

// The kinds, primitives first.
const (
	Null Kind = iota
	Boolean
	Int
	Long
	Float
	Double
	Bytes
	String
	Record
	Enum
	Array
	Map
	Union
	Fixed
)

var kindNames = []string{
	"null", "boolean", "int", "long", "float", "double", "bytes", "string",
	"record", "enum", "array", "map", "union", "fixed",
}

// String returns the name that a definition uses for k.
func (k Kind) String() string { return kindNames[k] }

// A Type is one node of a schema. Every use of a named type is the same
// pointer, so the tree of a recursive record has a cycle.
type Type struct {
	Kind Kind
	// Name is the full name of a record, enum or fixed.
	Name string
	// Logical is the logical type, such as "timestamp-micros". It is empty if
	// the definition gives one that is unknown or does not suit the type.
	Logical          string
	Precision, Scale int      // of a decimal
	Size             int      // of a fixed
	Symbols          []string // of an enum
	Fields           []Field  // of a record
	Elem             *Type    // an array's items or a map's values
	Branches         []*Type  // of a union

	aliases        []string
	positions      map[string]int // of fields, symbols or branches, by name
	defaultsSymbol bool           // an enum has a symbol to stand for unknown ones
}

// String returns the name of a named type, and the kind of any other. It is
// the key that wraps a union's value in JSON.
func (t *Type) String() string {
	if t.Name != "" {
		return t.Name
	}
	return t.Kind.String()
}

// A Field is one member of a record.
type Field struct {
	Name string
	Type *Type

	aliases      []string
	hasDefault   bool
	defaultValue []byte // in binary form
	defaultFault string // why the default is no value of Type
}

// unqualified removes the namespace from a full name.
func unqualified(name string) string { return name[strings.LastIndexByte(name, '.')+1:] }
