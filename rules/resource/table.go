package resource

import (
	"errors"
	"regexp"
)

// No part may hold a path separator, since each goes into a resource name or a file name.
var tablePattern = regexp.MustCompile(`^([A-Za-z0-9][A-Za-z0-9._:-]*)[.:](\w+)\.([\pL\pM\pN\p{Pc}\p{Pd} ]+)$`)

// A Table names a BigQuery table.
type Table struct{ Project, Dataset, ID string }

// ParseTable reads a table's name. The error leaves quoting the name to the caller.
func ParseTable(name string) (Table, error) {
	parts := tablePattern.FindStringSubmatch(name)
	if parts == nil {
		return Table{}, errors.New("must read PROJECT.DATASET.TABLE or PROJECT:DATASET.TABLE")
	}
	return Table{parts[1], parts[2], parts[3]}, nil
}

// String returns PROJECT.DATASET.TABLE.
func (t Table) String() string { return t.Project + "." + t.Dataset + "." + t.ID }
