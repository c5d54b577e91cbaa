package config

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
)

// Fault is one bad setting.
type Fault struct {
	Setting string // a variable, a place in a file, or a field of a request
	Value   string // without secrets; empty when there is nothing to show
	Problem string // what is allowed
}

// maxShownValue is how many characters of a value a fault quotes.
const maxShownValue = 120

// Error returns the fault as one line.
func (f Fault) Error() string {
	line := f.Setting
	if value := []rune(f.Value); len(value) > maxShownValue {
		line += "=" + strconv.Quote(string(value[:maxShownValue])+"...")
	} else if f.Value != "" {
		line += "=" + strconv.Quote(f.Value)
	}
	return strings.NewReplacer("\n", " ", "\r", " ").Replace(line + ": " + f.Problem)
}

// Faults is every fault that was found.
type Faults []Fault

// Error returns one line for each fault.
func (faults Faults) Error() string {
	lines := make([]string, len(faults))
	for i, f := range faults {
		lines[i] = f.Error()
	}
	return strings.Join(lines, "\n")
}

func (faults *Faults) addf(setting, value, format string, args ...any) {
	*faults = append(*faults, Fault{setting, value, fmt.Sprintf(format, args...)})
}

// err returns nil if there are no faults. It keeps the first for each setting,
// as the others follow from it.
func (faults Faults) err() error {
	var first Faults
	seen := map[string]bool{}
	for _, f := range faults {
		if !seen[f.Setting] {
			seen[f.Setting] = true
			first = append(first, f)
		}
	}
	if first == nil {
		return nil
	}
	return first
}

// unreadable words a failure to read a file whose path the fault already shows.
func unreadable(err error) string {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return "must be a readable file: " + err.Error()
}
