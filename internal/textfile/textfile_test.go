package textfile

import (
	"os"
	"path/filepath"
	"testing"
)

func TestRead(t *testing.T) {
	for saved, want := range map[string]string{
		"":                      "",
		"a":                     "a",
		"a\xff\x00b":            "a\xff\x00b",
		"\xef\xbb\xbfaé":        "aé",
		"\xff\xfea\x00\xe9\x00": "aé",
		"\xfe\xff\x00a\x00\xe9": "aé",
	} {
		path := filepath.Join(t.TempDir(), "text")
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := Read(path); err != nil || string(got) != want {
			t.Errorf("Read of %q = %q, %v; want %q", saved, got, err, want)
		}
	}
}
