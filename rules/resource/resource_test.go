package resource

import (
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	for name, valid := range map[string]bool{
		"projects/p/topics/abc":                         true,
		"projects/shop.test:p/topics/A-b_c.d~e+f%9":     true,
		"projects/p/topics/" + strings.Repeat("a", 255): true,
		"projects/p/topics/" + strings.Repeat("a", 256): false,
		"projects/p/topics/ab":                          false,
		"projects/p/topics/1abc":                        false,
		"projects/p/topics/google":                      false,
		"projects/p/topics/abc\n":                       false,
		"projects/p/topics/abc/def":                     false,
		"projects/p/subscriptions/abc":                  false,
		"projects//topics/abc":                          false,
		"projects/../topics/abc":                        false,
		"abc":                                           false,
	} {
		if err := Check(Topic, name); (err == nil) != valid {
			t.Errorf("Check(%q) = %v, want valid: %t", name, err, valid)
		}
	}
}

func TestNameAndItsParts(t *testing.T) {
	name := Name(Snapshot, "shop", "monday")
	if name != "projects/shop/snapshots/monday" || ID(name) != "monday" || Project(name) != "shop" {
		t.Errorf("got %q with ID %q in project %q", name, ID(name), Project(name))
	}
	if got := Name(Snapshot, "other", name); got != name {
		t.Errorf("a full name became %q", got)
	}
	if ID("monday") != "monday" || Project("monday") != "" {
		t.Errorf("a bare ID has ID %q and project %q", ID("monday"), Project("monday"))
	}
}
