// Package units reads and writes durations and sizes as people type them.
package units

import (
	"errors"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Day is the longest unit of a duration.
const Day = 24 * time.Hour

var (
	errDuration = errors.New("must be a duration such as 90, 90s, 10m, 1h30m or 7d")
	errSize     = errors.New("must be a whole number of bytes, such as 1000, 1KB or 10GiB")

	durationTerm  = regexp.MustCompile(`^(\d{1,19}(?:\.\d{1,19})?)([a-z]*)`)
	durationUnits = map[string]time.Duration{"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": Day}

	sizePattern = regexp.MustCompile(`^(\d{1,19}(?:\.\d{1,19})?) ?([a-z]*)$`)
	sizeUnits   = map[string]int64{
		"": 1, "b": 1,
		"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
		"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40, // as Kubernetes writes them
	}
)

// ParseDuration reads a number of seconds, or a sum of terms with units.
func ParseDuration(text string) (time.Duration, error) {
	var total time.Duration
	for rest := text; ; {
		term := durationTerm.FindStringSubmatch(rest)
		if term == nil {
			return 0, errDuration
		}
		unit := durationUnits[term[2]]
		if term[1] == text {
			unit = time.Second
		}
		nanoseconds, ok := scale(term[1], int64(unit))
		total += time.Duration(nanoseconds)
		if !ok || total < 0 {
			return 0, errDuration
		}
		rest = rest[len(term[0]):]
		if rest == "" {
			return total, nil
		}
	}
}

// ParseSize reads a number of bytes. KB is 1,000 and KiB is 1,024.
func ParseSize(text string) (int64, error) {
	if match := sizePattern.FindStringSubmatch(strings.ToLower(text)); match != nil {
		if size, ok := scale(match[1], sizeUnits[match[2]]); ok {
			return size, nil
		}
	}
	return 0, errSize
}

// scale returns decimal times unit, if there is a unit and the product is exactly an int64.
func scale(decimal string, unit int64) (int64, bool) {
	n, ok := new(big.Rat).SetString(decimal)
	if !ok || unit == 0 {
		return 0, false
	}
	n.Mul(n, big.NewRat(unit, 1))
	return n.Num().Int64(), n.IsInt() && n.Num().IsInt64()
}

// FormatDuration writes d in the largest unit that divides it.
func FormatDuration(d time.Duration) string {
	for _, name := range []string{"d", "h", "m"} {
		if unit := durationUnits[name]; d != 0 && d%unit == 0 {
			return strconv.FormatInt(int64(d/unit), 10) + name
		}
	}
	seconds := big.NewRat(int64(d), int64(time.Second)).FloatString(9)
	return strings.TrimSuffix(strings.TrimRight(seconds, "0"), ".") + "s"
}
