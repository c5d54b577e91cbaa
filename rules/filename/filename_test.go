package filename

import (
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

// created is 2023-09-25 04:10:00 in UTC.
var created = time.Date(2023, 9, 24, 23, 10, 0, 0, time.FixedZone("", -5*60*60))

func TestName(t *testing.T) {
	unique := regexp.MustCompile(`[A-Z2-7]{26}`)
	for _, c := range []struct{ prefix, format, suffix, want string }{
		{"", "", "", "2023-09-25T04:10:00+00:00_*"},
		{"prod_", "", "_archive", "prod_2023-09-25T04:10:00+00:00_*_archive"},
		{"prod_", "YYYY-MM-DD/hh_mm_ssZ", "_archive", "prod_2023-09-25/04_10_00Z_*_archive"},
		{"prod_", "YYYY-MM-DDThh_mm_ss-", "_archive", "prod_2023-09-25T04_10_00-*_archive"},
		{"prod_", "YYMMDD/hhmmss/", "_archive", "prod_230925/041000/*_archive"},
		{"", "ssmmhh_DDMM_YYYYT", "", "001004_2509_2023T_*"},
		{"", "+00:00YYMMDDhhmmss::", "", "+00:00230925041000::*"},
		{"YYYY/2006/é/", "YYMMDDhhmmss_", ".MM.Jan", "YYYY/2006/é/230925041000_*.MM.Jan"},
	} {
		p, err := New(c.prefix, c.format, c.suffix)
		if err != nil {
			t.Fatal(err)
		}
		name := p.Name("", created)
		if got := unique.ReplaceAllString(name, "*"); got != c.want {
			t.Errorf("format %q: got %s, want %s", c.format, got, c.want)
		}
		if name == p.Name("", created) {
			t.Errorf("%s was given twice", name)
		}
	}
}

func TestRefusal(t *testing.T) {
	const room = maxBytes - len(defaultFormat+"_") - 26
	if _, err := New(strings.Repeat("a", room), "", ""); err != nil {
		t.Errorf("the longest name: %v", err)
	}
	for _, c := range []struct {
		prefix, format, suffix string
		part                   Part
		reason                 string
	}{
		{"", "YY-YYYY-MM-DDhhmmss", "", DatetimeFormat, "year twice"},
		{"", "YYYY-MMM-DDhhmmss", "", DatetimeFormat, `stray "M"`},
		{"", "YYYY-MM-DD", "", DatetimeFormat, "lacks the hour: add hh"},
		{"", "YYYYMMDDhhmmssZ+00:00", "", DatetimeFormat, "time zone twice"},
		{"", "YYYYMMDDThhmmssT", "", DatetimeFormat, "twice"},
		{"", "YYYY.MM.DD hhmmss", "", DatetimeFormat, `stray "."`},
		{"", "YYYYMMDDéhhmmss", "", DatetimeFormat, `stray "é"`},
		{"", strings.Repeat("-", 2000), "", DatetimeFormat, "at most 1024"},
		{"a\n", "", "", Prefix, "line break"},
		{"", "", "\r", Suffix, "line break"},
		{"\xff", "", "", Prefix, "UTF-8"},
		{"", "", "a/", Suffix, "end in /"},
		{".well-known/acme-challenge/", "", "", Prefix, "start with"},
		{".well-known/acme-challenge", "/YYMMDDhhmmss", "", Prefix, "start with"},
		{"a", "", strings.Repeat("a", room), Suffix, "1025 bytes"},
	} {
		_, err := New(c.prefix, c.format, c.suffix)
		if bad, ok := errors.AsType[*Error](err); !ok || bad.Part != c.part || !strings.Contains(err.Error(), c.reason) {
			t.Errorf("got %v, want %s: %s", err, c.part, c.reason)
		}
	}
}

func FuzzAcceptedPatternsMakeLegalNames(f *testing.F) {
	f.Add("", "", "")
	f.Add("a/", "YYYY-MM-DD/hh_mm_ssZ", ".avro")
	f.Add(".well-known/acme-challenge", "/YYMMDDThhmmss+00:00/", "\n")
	f.Fuzz(func(t *testing.T, prefix, format, suffix string) {
		p, err := New(prefix, format, suffix)
		if err != nil {
			return
		}
		name := p.Name("", created)
		legal := len(name) <= maxBytes && utf8.ValidString(name) && !strings.ContainsAny(name, "\r\n") &&
			!strings.HasPrefix(name, reservedPrefix) && !strings.HasSuffix(name, "/")
		if !legal || !strings.HasPrefix(name, prefix) || !strings.HasSuffix(name, suffix) {
			t.Errorf("New(%q, %q, %q) names a file %q", prefix, format, suffix, name)
		}
	})
}
