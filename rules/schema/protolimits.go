package schema

import (
	"cmp"
	"fmt"
	"strings"
	"text/scanner"

	"google.golang.org/protobuf/types/descriptorpb"
)

// maxNameBytes bounds the full name of a type. The libraries copy it for each
// of the type's fields, so a small definition could otherwise take gigabytes.
const maxNameBytes = 512

// checkNesting comes before the parser, whose time and memory grow with the square of the depth.
func checkNesting(definition string) error {
	var tokens scanner.Scanner
	tokens.Init(strings.NewReader(definition))
	tokens.Mode, tokens.Error = scanner.GoTokens&^scanner.ScanRawStrings, func(*scanner.Scanner, string) {} // the parser reports faults
	for depth, token := 0, tokens.Scan(); token != scanner.EOF; token = tokens.Scan() {
		switch token {
		case '{', '<', '[':
			depth++
		case '}', '>', ']':
			depth = max(depth-1, 0)
		}
		if depth > maxProtoDepth {
			return fmt.Errorf("line %d, column %d: brackets are nested more than %d deep; declare the inner types side by side", tokens.Line, tokens.Column, maxProtoDepth)
		}
	}
	return nil
}

func checkNames(file *descriptorpb.FileDescriptorProto) error {
	scope := file.GetPackage()
	if err := checkName(scope); err != nil {
		return err
	}
	return cmp.Or(checkEach(scope, file.GetService()), checkEach(scope, file.GetEnumType()), checkMessages(scope, file.GetMessageType()))
}

func checkMessages(scope string, messages []*descriptorpb.DescriptorProto) error {
	if err := checkEach(scope, messages); err != nil {
		return err
	}
	for _, m := range messages {
		name := scope + "." + m.GetName()
		if err := cmp.Or(checkEach(name, m.GetEnumType()), checkMessages(name, m.GetNestedType())); err != nil {
			return err
		}
	}
	return nil
}

func checkEach[T interface{ GetName() string }](scope string, declarations []T) error {
	for _, d := range declarations {
		if err := checkName(scope + "." + d.GetName()); err != nil {
			return err
		}
	}
	return nil
}

func checkName(full string) error {
	if full = strings.TrimPrefix(full, "."); len(full) > maxNameBytes {
		return fmt.Errorf("the full name %.40s… has more than %d bytes; use shorter names, or nest less", full, maxNameBytes)
	}
	return nil
}
