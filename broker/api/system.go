package api

import (
	"cmp"
	"encoding/json/jsontext"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// systemNames are the query parameters that every Google API takes, with or without a leading $.
// Those that systemParameters lacks concern Google's quotas, billing and caches.
var systemNames = []string{
	"access_token", "oauth_token", "alt", "callback", "fields", "outputDefaults", "prettyPrint",
	"key", "quotaUser", "userIp", "userProject", "apiVersion", "trace", "unique", "uploadType", "upload_protocol", ".xgafv", "xgafv",
}

type systemParameters struct {
	verb, authorization   string
	alt, callback, fields string
	defaults, pretty      bool
}

// takeSystemParameters removes them from the query, and reads the headers that can stand for some.
func takeSystemParameters(query url.Values, r *http.Request) systemParameters {
	given := map[string]string{}
	for key, values := range query {
		if name := strings.TrimPrefix(key, "$"); slices.Contains(systemNames, name) {
			given[name] = values[0]
			delete(query, key)
		}
	}
	p := systemParameters{
		verb: r.Method, authorization: r.Header.Get("Authorization"),
		alt: given["alt"], callback: given["callback"], fields: cmp.Or(given["fields"], r.Header.Get("X-Goog-FieldMask")),
		defaults: given["outputDefaults"] == "true", pretty: !slices.Contains([]string{"false", "0"}, given["prettyPrint"]),
	}
	if r.Method == http.MethodPost { // Java's HTTP client cannot send PATCH
		p.verb = cmp.Or(strings.ToUpper(r.Header.Get("X-HTTP-Method-Override")), r.Method)
	}
	if token := cmp.Or(given["access_token"], given["oauth_token"]); token != "" && p.authorization == "" {
		p.authorization = "Bearer " + token
	}
	return p
}

// encoder returns how to write a response. It comes before the call, so that a mistake changes nothing.
func (p systemParameters) encoder(response protoreflect.MessageDescriptor) (func(proto.Message) ([]byte, error), error) {
	format, option, _ := strings.Cut(p.alt, ";")
	if format != "" && format != "json" || p.callback != "" {
		return nil, invalid("responses are only plain JSON; remove the alt or callback parameter")
	}
	wanted, err := parseSelection(p.fields, response)
	if err != nil {
		return nil, err
	}
	return func(m proto.Message) ([]byte, error) {
		if wanted != nil {
			m = proto.Clone(m)
			wanted.prune(m.ProtoReflect())
		}
		text, err := protojson.MarshalOptions{UseEnumNumbers: option == "enum-encoding=int", EmitDefaultValues: p.defaults}.Marshal(m)
		if err == nil && p.pretty {
			err = (*jsontext.Value)(&text).Indent(jsontext.WithIndent("  "))
		}
		return text, err
	}, nil
}
