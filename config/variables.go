package config

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/sethvargo/go-envconfig"

	"github.com/sidepost/sidepost/internal/redact"
	"github.com/sidepost/sidepost/internal/units"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/capability"
)

const prefix = "SIDEPOST_"

// variable is a struct field with an env tag.
type variable struct {
	name string // without the prefix
	reflect.StructField
}

var (
	processVariables  = variablesOf[Config]()
	deliveryVariables = variablesOf[Delivery]()
	propertyVariables = variablesOf[properties]()
	allVariables      = slices.Concat(processVariables, deliveryVariables, propertyVariables)
)

func variablesOf[T any]() []variable {
	var list []variable
	for field := range reflect.TypeFor[T]().Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("env"), ","); name != "" {
			list = append(list, variable{name, field})
		}
	}
	return list
}

func findVariable(name string) (variable, bool) {
	i := slices.IndexFunc(allVariables, func(v variable) bool { return v.name == name })
	if i < 0 {
		return variable{}, false
	}
	return allVariables[i], true
}

// values are the variables that are set, by name without the prefix.
type values map[string]string

func (v values) has(name string) bool { return v[name] != "" }

// asksFor reports whether the variable is set, other than a switch set to off.
func (v values) asksFor(name string) bool {
	if known, _ := findVariable(name); known.Type == reflect.TypeFor[bool]() {
		on, _ := strconv.ParseBool(v[name])
		return on
	}
	return v.has(name)
}

// shown returns the variable's value without its secrets.
func (v values) shown(name string) string {
	switch value := v[name]; {
	case value == "":
		return ""
	case name == "API_TOKEN", name == "SOURCE" && strings.ContainsAny(value, "@?"):
		return redact.Mask
	case name == "PUSH_ENDPOINT", name == "PUSH_READY_URL", strings.Contains(value, "://"):
		return redact.URL(value)
	default:
		return value
	}
}

// reporter records a fault of the named variable.
type reporter func(name, format string, args ...any)

// decode fills target's tagged fields. Since envconfig stops at its first
// error, a bad value is reported and replaced by the default.
func decode[T any](v values, target *T, report reporter) error {
	screen := func(_ context.Context, name, _, _, value string) (string, bool, error) {
		known, _ := findVariable(name)
		value, err := known.canonical(value)
		if err != nil {
			report(name, "%v", err)
			return known.defaultValue(), false, nil
		}
		return value, false, nil
	}
	return envconfig.ProcessWith(context.Background(), &envconfig.Config{
		Target:   target,
		Lookuper: envconfig.MapLookuper(v),
		Mutators: []envconfig.Mutator{envconfig.MutatorFunc(screen)},
	})
}

func (v variable) defaultValue() string {
	_, fallback, _ := strings.Cut(v.Tag.Get("env"), "default=")
	return fallback
}

// canonical checks value against the variable's type and respells it for envconfig.
func (v variable) canonical(value string) (string, error) {
	if choices := strings.Fields(v.Tag.Get("oneof")); len(choices) > 0 {
		value = strings.ToLower(value)
		if !slices.Contains(choices, value) {
			return "", fmt.Errorf("must be one of %s", strings.Join(choices, ", "))
		}
		return value, nil
	}
	switch kind := v.Type.Kind(); {
	case v.Type == reflect.TypeFor[time.Duration]():
		d, err := units.ParseDuration(value)
		return d.String(), err
	case strings.HasSuffix(v.name, "_BYTES"), v.name == "MAX_MEMORY":
		size, err := units.ParseSize(value)
		return strconv.FormatInt(size, 10), err
	case kind == reflect.Bool:
		if _, err := strconv.ParseBool(value); err != nil {
			return "", errors.New("must be true or false")
		}
	case kind == reflect.Int, kind == reflect.Int32, kind == reflect.Int64:
		n, err := strconv.ParseUint(value, 10, 31)
		if err != nil {
			return "", fmt.Errorf("must be a whole number from 0 to %d", math.MaxInt32)
		}
		return strconv.FormatUint(n, 10), nil
	case kind == reflect.Float64:
		if n, err := strconv.ParseFloat(value, 64); err != nil || math.IsNaN(n) || math.IsInf(n, 0) || n < 0 {
			return "", errors.New("must be a positive number, such as 100 or 0.5")
		}
	}
	return value, nil
}

// EnvDecode implements [envconfig.Decoder]. It leaves Kind empty for a bad value.
func (s *Source) EnvDecode(value string) error {
	if kind := capability.Source(strings.ToLower(value)); kind == capability.Embedded || kind == capability.PubSub {
		s.Kind = kind
		return nil
	}
	urls := strings.Split(value, ",")
	for i := range urls {
		urls[i] = strings.TrimSpace(urls[i])
		if u, err := url.Parse(urls[i]); err != nil || u.Hostname() == "" || u.Scheme != "nats" && u.Scheme != "tls" {
			return nil //nolint:nilerr // checkProcess reports it with the other faults
		}
	}
	*s = Source{capability.JetStream, urls}
	return nil
}

// serviceLink matches what Kubernetes injects for a Service whose name starts with "sidepost".
var serviceLink = regexp.MustCompile(`^\w*(_SERVICE_(HOST|PORT(_\w+)?)=|_PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?=|_PORT=(tcp|udp|sctp)://)`)

// readEnviron splits environ into Sidepost's variables and all others.
func readEnviron(environ []string, faults *rules.Faults) (own values, others map[string]string) {
	own, others = values{}, map[string]string{}
	unknown := map[string]bool{}
	for _, entry := range environ {
		key, value, _ := strings.Cut(entry, "=")
		// An env file with CRLF endings, or a mounted secret, leaves white space.
		value = strings.TrimSpace(value)
		name, ours := strings.CutPrefix(key, prefix)
		switch _, known := findVariable(name); {
		case value == "":
		case !ours:
			others[key] = value
		case known:
			own[name] = value
		case !serviceLink.MatchString(entry):
			unknown[name] = true
		}
	}
	names := make([]string, len(allVariables))
	for i, v := range allVariables {
		names[i] = v.name
	}
	for _, name := range slices.Sorted(maps.Keys(unknown)) {
		// The value is not shown: this may be a secret's variable, misspelt.
		faults.Addf(prefix+name, "", "unknown variable; the nearest is %s", prefix+nearest(name, names))
	}
	return own, others
}

// nearest returns the candidate most like name. One that contains name, as
// MESSAGE_FILTER does FILTER, beats any that does not.
func nearest(name string, candidates []string) string {
	name = fold(name)
	distance := func(candidate string) int {
		candidate = fold(candidate)
		d := levenshtein.ComputeDistance(name, candidate)
		if !strings.Contains(candidate, name) {
			d += 100
		}
		return d
	}
	return slices.MinFunc(candidates, func(a, b string) int { return distance(a) - distance(b) })
}

// fold makes PUSH_TIMEOUT, push_timeout and pushTimeout equal.
func fold(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

// camel turns a snake-case name or path into camel case.
func camel(name string) string {
	words := strings.Split(strings.ToLower(name), "_")
	for i := 1; i < len(words); i++ {
		words[i] = strings.ToUpper(words[i][:1]) + words[i][1:]
	}
	return strings.Join(words, "")
}
