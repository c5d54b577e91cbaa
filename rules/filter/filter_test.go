package filter

import (
	"strings"
	"testing"

	"github.com/sidepost/sidepost/message"
)

var attrs = message.FromMap(map[string]string{"env": "prod", "tier": "", "a.b": "x", "x-y": "1", "größe": "é\"\\\n\t"})

var valid = map[bool][]string{
	true: {
		``, `attributes:tier`, `attributes : "a.b"`, `attributes.tier = ""`,
		`attributes.env="prod"`, `attributes."a.b" = "x"`, `attributes.x-y = "1"`,
		`attributes.zone != "eu"`, `-attributes:zone`, `NOT hasPrefix(attributes.zone, "e")`,
		`hasPrefix(attributes.env, "pr")`, `attributes.env = "\u0070rod"`, `((attributes:env))`,
		`NOT attributes:env OR attributes:tier`, `attributes:env AND (attributes:zone OR attributes:tier)`,
		`attributes.env = "\x70\162od"`, `attributes.größe = "é\"\\\n\t"`, `NOT(attributes:zone)`,
		`NOT attributes.env != "prod"`, `-(-attributes:env)`, " attributes:env\r\n\tAND attributes:tier\n",
	},
	false: {
		`attributes.env = "PROD"`, `attributes:ENV`, `attributes.env != "prod"`,
		`attributes.zone = ""`, `hasPrefix(attributes.zone, "")`, `NOT (attributes:env AND attributes:tier)`,
		`attributes:a OR attributes:b OR attributes:c`, `attributes:env AND attributes:tier AND attributes:c`,
	},
}

// invalid lists filters by a part of their error.
var invalid = map[string][]string{
	"cannot be mixed":             {`attributes:a AND attributes:b OR attributes:c`},
	"expected AND, OR or the end": {`attributes:a attributes:b`, `attributes:a and attributes:b`, `attributes:a)`},
	"expected a string":           {`attributes.env = prod`, `attributes.env = 'prod'`, `attributes.env = attributes.tier`, `attributes.env == "a"`},
	"column 18: the string has":   {`attributes.env = "prod`},
	"expected attributes, hasPrefix or (": {
		`"prod" = attributes.env`, `env = "prod"`, `data = "x"`, `message.env = "x"`,
		`attributes:a AND ("x" OR "y")`, `()`, `attributes:a AND`, " \t\n",
		`NOT NOT attributes:a`, `- attributes:a`, `--attributes:a`,
		`hasprefix(attributes.env, "p")`, `hasSuffix(attributes.env, "p")`,
	},
	"expected = or !=":         {`attributes.env > "a"`, `attributes.env : "p"`, `attributes.env`},
	"expected a key":           {`attributes.a.b = "x"`, `attributes:a.b`, `attributes:\u0061`, `attributes. a = "x"`},
	"directly after hasPrefix": {`hasPrefix (attributes.env, "p")`},
	"expected a comma":         {`hasPrefix(attributes.env)`},
	"put a space before AND":   {`attributes.a="x"AND attributes:b`},
	"unknown escape":           {`attributes.a = "\q"`},
	"at most 256 bytes":        {"attributes:" + strings.Repeat("é", 123)},
	"line 2, column 16: ":      {"attributes:a AND\nattributes.é = x"},
}

func TestMatch(t *testing.T) {
	for want, texts := range valid {
		for _, text := range texts {
			f, err := Parse(text)
			if err != nil || f.Match(attrs) != want {
				t.Errorf("%s: want %v, got error %v", text, want, err)
			}
			if n := testing.AllocsPerRun(1, func() { f.Match(attrs) }); n > 0 {
				t.Errorf("%s: %v allocations", text, n)
			}
		}
	}
}

func TestInvalid(t *testing.T) {
	for want, texts := range invalid {
		for _, text := range texts {
			if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", text, err, want)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range append(valid[true], invalid["expected a key"]...) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := Parse(text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "Invalid filter expression: ") {
				t.Fatal(err)
			}
		} else if text != "" && len(text)+3 <= maxBytes {
			if negated, err := Parse("-(" + text + ")"); err != nil || negated.Match(attrs) == parsed.Match(attrs) {
				t.Fatalf("negating %q did not invert it: %v", text, err)
			}
		}
	})
}
