package browse

import "testing"

func TestReasonSplitsNoNumber(t *testing.T) {
	for text, want := range map[string]bool{"422": true, "replied 422: no": true, "order 14227": false, "4221 or e422": true, "1422": false} {
		if mentions(text, "422") != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}
