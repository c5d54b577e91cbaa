package units

import (
	"strconv"
	"testing"
	"time"
)

var (
	goodDurations = map[string]time.Duration{
		"0": 0, "90": 90 * time.Second, "010": 10 * time.Second, "0.500s": 500 * time.Millisecond, "250ms": 250 * time.Millisecond,
		"10m": 10 * time.Minute, "1h30m": 90 * time.Minute, "7d": 7 * Day, "1.5d": 36 * time.Hour,
	}
	badDurations = []string{"", "s", "-1s", "1h30", "1 h", "1w", "1M", "1e3", "0.0000000001s", "106752d", "106751d106751d"}

	goodSizes = map[string]int64{"0": 0, "1000": 1000, "1KB": 1000, "1 kb": 1000, "1.5MiB": 3 << 19, "10GiB": 10 << 30, "512Mi": 512 << 20}
	badSizes  = []string{"", "KB", "-1", "1.5", "1K", "1e3", "9999999TiB"}
)

func TestParseDuration(t *testing.T) {
	for text, want := range goodDurations {
		if got, err := ParseDuration(text); err != nil || got != want {
			t.Errorf("ParseDuration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range badDurations {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("ParseDuration(%q) = %v, want an error", text, got)
		}
	}
}

func TestParseSize(t *testing.T) {
	for text, want := range goodSizes {
		if got, err := ParseSize(text); err != nil || got != want {
			t.Errorf("ParseSize(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range badSizes {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("ParseSize(%q) = %v, want an error", text, got)
		}
	}
}

func FuzzParseDuration(f *testing.F) {
	for text := range goodDurations {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ParseDuration(text)
		if err != nil {
			return
		}
		if again, err := ParseDuration(FormatDuration(d)); d < 0 || err != nil || again != d {
			t.Errorf("%q is %v, printed as %q, which is %v, %v", text, d, FormatDuration(d), again, err)
		}
		// The standard parser scales a fraction through a float.
		if standard, err := time.ParseDuration(text); err == nil && (standard-d).Abs() > time.Microsecond {
			t.Errorf("%q is %v, but %v to the standard library", text, d, standard)
		}
	})
}

func FuzzParseSize(f *testing.F) {
	for text := range goodSizes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := ParseSize(text)
		if err != nil {
			return
		}
		if again, err := ParseSize(strconv.FormatInt(size, 10)); size < 0 || err != nil || again != size {
			t.Errorf("%q is %d, which reads back as %d, %v", text, size, again, err)
		}
		if plain, err := strconv.ParseInt(text, 10, 64); err == nil && plain != size {
			t.Errorf("%q is %d", text, size)
		}
	})
}
