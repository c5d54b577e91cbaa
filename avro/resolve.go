package avro

import (
	"errors"
	"fmt"
	"slices"
)

// Resolves reports why data written with one schema could not always be read
// with another, by Avro's rules of schema resolution.
func Resolves(reader, writer *Schema) error {
	return resolver{}.resolve(reader.Root, writer.Root)
}

// A resolver holds the pairs of named types that it has met. A fault ends the
// whole walk, so a pair met again is either sound or still being compared.
type resolver map[[2]*Type]bool

// promotions gives the other kinds as which each kind can be read.
var promotions = map[Kind][]Kind{
	Int: {Long, Float, Double}, Long: {Float, Double}, Float: {Double},
	String: {Bytes}, Bytes: {String},
}

func (met resolver) resolve(reader, writer *Type) error {
	if writer.Kind == Union {
		for _, branch := range writer.Branches {
			if err := met.resolve(reader, branch); err != nil {
				return err
			}
		}
		return nil
	}
	if reader.Kind == Union {
		i, same := reader.positions[writer.String()]
		if !same {
			i = slices.IndexFunc(reader.Branches, func(branch *Type) bool { return matches(branch, writer) })
		}
		if i < 0 {
			return fmt.Errorf("the union has no branch for %s", writer)
		}
		reader = reader.Branches[i]
	}
	switch {
	case !matches(reader, writer):
		return fmt.Errorf("%s cannot be read as %s", writer, reader)
	case reader.Size != writer.Size:
		return fmt.Errorf("fixed %s of %d bytes cannot be read as %d bytes", writer, writer.Size, reader.Size)
	case reader.Logical == "decimal" && writer.Logical == "decimal" && (reader.Precision != writer.Precision || reader.Scale != writer.Scale):
		return fmt.Errorf("decimal(%d, %d) cannot be read as decimal(%d, %d)", writer.Precision, writer.Scale, reader.Precision, reader.Scale)
	case reader.Elem != nil:
		return met.resolve(reader.Elem, writer.Elem)
	case met[[2]*Type{reader, writer}]:
		return nil
	}
	met[[2]*Type{reader, writer}] = true
	for _, symbol := range writer.Symbols {
		if _, known := reader.positions[symbol]; !known && !reader.defaultsSymbol {
			return fmt.Errorf("enum %s has neither the symbol %s nor a default", reader, symbol)
		}
	}
	return met.fields(reader, writer)
}

func (met resolver) fields(reader, writer *Type) error {
	for _, f := range reader.Fields {
		i, written := writer.positions[f.Name]
		for _, alias := range f.aliases {
			if !written {
				i, written = writer.positions[alias]
			}
		}
		if written {
			if err := met.resolve(f.Type, writer.Fields[i].Type); err != nil {
				return inField(f.Name, err)
			}
		} else if !f.hasDefault {
			return inField(f.Name, errNoDefault)
		}
	}
	return nil
}

var errNoDefault = errors.New("is in only one of the schemas, so it needs a default")

// matches compares kinds and names, but not contents.
func matches(reader, writer *Type) bool {
	if reader.Kind != writer.Kind {
		return slices.Contains(promotions[writer.Kind], reader.Kind)
	}
	named := func(name string) bool { return unqualified(name) == unqualified(writer.Name) }
	return named(reader.Name) || slices.ContainsFunc(reader.aliases, named)
}
