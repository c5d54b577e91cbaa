package push

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/segmentio/asm/base64"
	"golang.org/x/net/http/httpguts"
)

// A format is what all of a subscription's requests have in common.
type format struct {
	target       string // path and query
	headers      string // those that never change, apart from basicAuth
	basicAuth    string // from the endpoint's user info
	subscription string // as a JSON string
	wrapped      bool
	metadata     bool
	cloudEvents  bool
	authorizes   bool
	secrets      []string // parts of the endpoint's URL that a reply may echo
}

func newFormat(endpoint *url.URL, opts Options) (*format, error) {
	for key, value := range opts.Config.GetAttributes() {
		if key != "x-goog-version" || (value != "v1" && value != "v1beta2") {
			return nil, fmt.Errorf("push attribute %q=%q is not supported; the only one is x-goog-version, as v1 or v1beta2", key, value)
		}
	}
	hasToken := opts.Config.GetOidcToken() != nil
	f := &format{
		// net/url keeps a query as typed, but a space would end the request's target.
		target:       strings.ReplaceAll(endpoint.RequestURI(), " ", "%20"),
		subscription: string(appendJSONString(nil, opts.Subscription)),
		wrapped:      opts.Config.GetNoWrapper() == nil,
		metadata:     opts.Config.GetNoWrapper().GetWriteMetadata(),
		cloudEvents:  opts.CloudEvents,
		authorizes:   hasToken || endpoint.User != nil,
		basicAuth:    basicAuth(endpoint.User),
		secrets:      secretsOf(endpoint),
	}
	host, err := httpguts.PunycodeHostPort(endpoint.Host)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the push endpoint's host is not valid: %w", err)
	case hasToken && endpoint.User != nil:
		return nil, errors.New("the push endpoint's user info and the OIDC token both need the Authorization header; remove one")
	case f.cloudEvents && !f.wrapped:
		return nil, errors.New("SIDEPOST_PUSH_CLOUDEVENTS needs the wrapped body; unset it or SIDEPOST_PUSH_NO_WRAPPER")
	case f.cloudEvents && opts.Topic == "":
		return nil, errors.New("SIDEPOST_PUSH_CLOUDEVENTS needs the topic's name for ce-source; set SIDEPOST_TOPIC")
	case !httpguts.ValidHeaderFieldValue(opts.Subscription + opts.Topic):
		return nil, errors.New("the name of the subscription or topic has a control character")
	}

	headers := appendHeader(nil, "Host", host)
	headers = appendHeader(headers, "User-Agent", "CloudPubSub-Google")
	if f.wrapped {
		headers = appendHeader(headers, "Content-Type", "application/json")
	}
	if f.metadata {
		headers = appendHeader(headers, "x-goog-pubsub-subscription-name", opts.Subscription)
	}
	if f.cloudEvents {
		headers = appendHeader(headers, "ce-specversion", "1.0")
		headers = appendHeader(headers, "ce-type", "google.cloud.pubsub.topic.v1.messagePublished")
		headers = appendHeader(headers, "ce-source", "//pubsub.googleapis.com/"+opts.Topic)
	}
	f.headers = string(headers)
	return f, nil
}

func basicAuth(user *url.Userinfo) string {
	if user == nil {
		return ""
	}
	password, _ := user.Password()
	return base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
}
