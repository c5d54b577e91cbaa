package api

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/titanous/json5"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxLenientMarks bounds the commas and brackets of a body that is not strict, since its parser has no limits of its own.
const maxLenientMarks = 10_000

// unmarshalBody also takes what Google does beyond proto JSON, and people type
// into curl: single quotes, bare keys, trailing commas, and the values of strictValue.
func unmarshalBody(body []byte, into protoreflect.Message) error {
	err := protojson.Unmarshal(body, into.Interface())
	if err == nil || bytes.Count(body, []byte(","))+bytes.Count(body, []byte("["))+bytes.Count(body, []byte("{")) > maxLenientMarks {
		return err
	}
	var object map[string]any
	if json5.Unmarshal(body, &object) != nil {
		return err
	}
	strict, marshalErr := json.Marshal(strictObject(object, into.Descriptor()))
	if marshalErr != nil || bytes.ContainsRune(strict, utf8.RuneError) { // which stands for text that was not valid
		return err
	}
	return protojson.Unmarshal(strict, into.Interface())
}

// explainBody gives the cause and remedy of unmarshalBody's error where protojson does not.
func explainBody(body []byte, err error) string {
	isJSON := func(badText bool) bool {
		return jsontext.Value(body).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(badText))
	}
	switch said := fmt.Sprintf("%.300v", err); {
	case strings.Contains(said, "bytes field"):
		return said + "; write it in base64"
	case !isJSON(false) && isJSON(true):
		return "a string is not UTF-8, or has half of a surrogate pair, as text cut inside an emoji does; send whole characters"
	default:
		return said
	}
}

// fieldNamed finds a field by its name in either letter case.
func fieldNamed(m protoreflect.MessageDescriptor, name string) protoreflect.FieldDescriptor {
	if field := m.Fields().ByJSONName(name); field != nil {
		return field
	}
	return m.Fields().ByTextName(name)
}

func strictObject(object map[string]any, m protoreflect.MessageDescriptor) map[string]any {
	for name, value := range object {
		field := fieldNamed(m, name)
		switch list, isList := value.([]any); {
		case field == nil || field.IsMap() || value == nil:
		case !field.IsList():
			object[name] = strictValue(value, field)
		case !isList: // one value stands for a list of it
			object[name] = []any{strictValue(value, field)}
		default:
			for i := range list {
				list[i] = strictValue(list[i], field)
			}
		}
	}
	return object
}

// strictValue respells a quoted boolean, an enum in lower case or as a quoted number, and a mask with underscores.
func strictValue(value any, field protoreflect.FieldDescriptor) any {
	if object, ok := value.(map[string]any); ok && field.Message() != nil {
		return strictObject(object, field.Message())
	}
	switch text, isText := value.(string); {
	case !isText:
	case field.Kind() == protoreflect.BoolKind:
		if on, err := strconv.ParseBool(text); err == nil {
			return on
		}
	case field.Enum() != nil:
		if number, err := strconv.Atoi(text); err == nil {
			return number
		}
		return strings.ToUpper(text)
	case field.Message() != nil && field.Message().FullName() == "google.protobuf.FieldMask":
		return camelCase(text)
	}
	return value
}

func camelCase(text string) string {
	words := strings.Split(text, "_")
	for i, word := range words {
		if i > 0 && word != "" {
			words[i] = strings.ToUpper(word[:1]) + word[1:]
		}
	}
	return strings.Join(words, "")
}
