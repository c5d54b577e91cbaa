package terminal

import "testing"

func TestTextEscapesWhatATerminalWouldObey(t *testing.T) {
	for in, want := range map[string]string{
		"caf\u00e9\t\ufffd\r\nok\n": "caf\u00e9\t\ufffd\r\nok\n",
		"\x1b[2J\a\x7f":             `\u001b[2J\u0007\u007f`,
		"over\rwrite":               `over\u000dwrite`,
		"\u009b\u202e\x9b":          `\u009b\u202e\x9b`,
	} {
		if got := Text(in); got != want {
			t.Errorf("Text(%q) = %q, want %q", in, got, want)
		}
	}
	if got, want := Line("a\r\n\tb\x1b\n"), `a b\u001b`; got != want {
		t.Errorf("Line gave %q, want %q", got, want)
	}
}
