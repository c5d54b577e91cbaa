package rules

import (
	"errors"
	"fmt"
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

// Addf adds a fault.
func (faults *Faults) Addf(setting, value, format string, args ...any) {
	*faults = append(*faults, Fault{setting, value, fmt.Sprintf(format, args...)})
}

// Err returns nil if there are no faults. It keeps the first fault of each
// setting, as the others follow from it.
func (faults Faults) Err() error {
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

// FaultsOf returns the faults in an error of this package, which may be nil.
func FaultsOf(err error) Faults {
	faults, _ := errors.AsType[Faults](err)
	return faults
}
