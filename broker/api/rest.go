package api

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sidepost/sidepost/internal/recycle"
	"github.com/sidepost/sidepost/internal/wire"
)

const (
	// maxBodyBytes is Pub/Sub's limit on the body of a REST request.
	maxBodyBytes = 10 << 20
	// maxBodyValues is above what the fullest publish needs. Decoded, a body of
	// empty objects would take fifty times its size.
	maxBodyValues = 250_000
	// bodyCopies is how often a body is in memory: as JSON, as a message and encoded.
	bodyCopies = 3
)

func (rt *router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/" && (r.Method == http.MethodGet || r.Method == http.MethodHead) { // scripts wait for this, as for Google's emulator
		_, _ = io.WriteString(w, "Ok\n") // the client may have gone
		return
	}
	w.Header().Set("Content-Type", "application/json; charset=UTF-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	body, err := rt.call(w, r)
	if err != nil {
		writeError(w, status.Convert(err))
		return
	}
	_, _ = w.Write(append(body, '\n')) // the client may have gone
}

func (rt *router) call(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if err := rt.opts.Access.CheckOrigin(r); err != nil {
		return nil, asStatus(codes.PermissionDenied, err)
	}
	// Clients send the semicolon of "json;enum-encoding=int" as it is.
	query, malformed := url.ParseQuery(strings.ReplaceAll(r.URL.RawQuery, ";", "%3B"))
	system := takeSystemParameters(query, r)
	route, name, unmatched := rt.match(system.verb, r.URL.Path)
	ctx, err := rt.opts.authorize(r.Context(), system.authorization, route.method)
	if status.Code(err) == codes.Unauthenticated {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	if err := cmp.Or(err, unmatched); err != nil {
		return nil, err
	} else if malformed != nil {
		return nil, invalid("the query string is not percent-encoded correctly")
	}
	encode, err := system.encoder(route.output.Descriptor())
	if err != nil {
		return nil, err
	}
	var body []byte
	var room bytes.Buffer
	defer func() { recycle.Put(room.Bytes()) }()
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	done, err := admit(r.Context(), local, func() (size int, err error) {
		body, err = readBody(w, r, &room)
		return len(body) * bodyCopies, err
	})
	defer done()
	if err != nil {
		return nil, err
	}
	if tooManyValues(body) {
		return nil, invalid("the body has more than %d keys and values; send less at a time", maxBodyValues)
	}
	encoded := recycle.Get(len(body))[:0]
	defer recycle.Put(encoded)
	response, err := route.handler(route.service, ctx, func(into any) error { return route.decode(into, name, query, body, encoded) }, nil)
	if err != nil {
		return nil, err
	}
	if raw, ok := response.(*wire.Raw); ok {
		decoded := route.output.New().Interface()
		if err := proto.Unmarshal(*raw, decoded); err != nil {
			return nil, err
		}
		response = decoded
	}
	return encode(response.(proto.Message))
}

func readBody(w http.ResponseWriter, r *http.Request, room *bytes.Buffer) (_ []byte, err error) {
	reader := r.Body
	if r.Header.Get("Content-Encoding") == "gzip" { // Google's Java client compresses
		if reader, err = gzip.NewReader(http.MaxBytesReader(w, reader, maxBodyBytes)); err != nil {
			return nil, invalid("read the gzip body: %v", err)
		}
	}
	// A length that is only claimed gets no more memory than the intake allows without a permit.
	*room = *bytes.NewBuffer(recycle.Get(int(min(max(r.ContentLength, 0), smallBytes)) + bytes.MinRead)[:0])
	_, err = room.ReadFrom(http.MaxBytesReader(w, reader, maxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, invalid("the body is over the limit of %d bytes; send fewer or smaller messages", maxBodyBytes)
	} else if err != nil {
		return nil, invalid("read the body: %v", err)
	}
	return bytes.TrimSpace(bytes.TrimPrefix(room.Bytes(), []byte("\ufeff"))), nil
}

// tooManyValues leaves a malformed body for protojson to explain.
func tooManyValues(body []byte) bool {
	if bytes.Count(body, []byte(",")) < maxBodyValues/2 {
		return false
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowDuplicateNames(true))
	for range maxBodyValues {
		if _, err := decoder.ReadToken(); err != nil {
			return false
		}
	}
	return true
}

// decode gives a handler its request. One that takes it encoded may get it in room.
func (r *route) decode(into any, name string, query url.Values, body, room []byte) (err error) {
	raw, wantsEncoded := into.(*wire.Raw)
	if wantsEncoded && len(query) == 0 && utf8.ValidString(name) {
		if encoded, ok := r.usualJSON().Append(room, body); ok {
			*raw = wire.AppendField(encoded, r.input.Descriptor().Fields().ByTextName(r.pathField).Number(), name)
			return nil
		}
	}
	request, err := r.request(name, query, body)
	switch {
	case err != nil:
	case wantsEncoded:
		*raw, err = proto.MarshalOptions{}.MarshalAppend(room, request)
	default:
		proto.Merge(into.(proto.Message), request)
	}
	return err
}

// request builds a request from the parts of a call. The path has the last word.
func (r *route) request(name string, query url.Values, body []byte) (proto.Message, error) {
	request := r.input.New()
	if len(body) > 0 && r.bodyField != "" {
		into := request
		if r.bodyField != "*" {
			into = request.Mutable(request.Descriptor().Fields().ByTextName(r.bodyField)).Message()
		}
		if err := unmarshalBody(body, into); err != nil {
			return nil, invalid("invalid JSON body for %s: %s", into.Descriptor().Name(), explainBody(body, err))
		}
	}
	for key, values := range query {
		if !setField(request, key, strings.Join(values, ",")) {
			return nil, invalid("query parameter %.100q is not a field of %s, or its value does not fit", key, request.Descriptor().Name())
		}
	}
	if !setField(request, r.pathField, name) {
		return nil, invalid("invalid resource name %.300q", name)
	}
	return request.Interface(), nil
}

// setField sets the field at a dotted path, in either letter case, from text.
func setField(m protoreflect.Message, path, text string) bool {
	name, rest, nested := strings.Cut(path, ".")
	field := fieldNamed(m.Descriptor(), name)
	if field == nil || field.IsList() || field.IsMap() {
		return false
	}
	if nested {
		return field.Message() != nil && setField(m.Mutable(field).Message(), rest, text)
	}
	object, err := json.Marshal(map[string]any{name: strictValue(text, field)})
	parsed := m.New()
	if err != nil || protojson.Unmarshal(object, parsed.Interface()) != nil {
		return false
	}
	proto.Merge(m.Interface(), parsed.Interface())
	return true
}
