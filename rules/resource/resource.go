// Package resource builds, checks and takes apart Pub/Sub resource names,
// which read projects/{project}/{collection}/{id}.
package resource

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Kind is a kind of resource. Its value is the collection in a name.
type Kind string

// The kinds of resource.
const (
	Topic        Kind = "topics"
	Subscription Kind = "subscriptions"
	Snapshot     Kind = "snapshots"
	Schema       Kind = "schemas"
)

// DeletedTopic is the topic of a subscription that has outlived its own.
const DeletedTopic = "_deleted-topic_"

const maxLength = 255

var (
	// Looser than Google's rule, since emulators take any project and a
	// project may be a number or scoped to a domain.
	projectPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:-]*$`)
	idPattern      = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9._~+%-]{2,}$`)
)

// Check returns an error unless name is a valid full name of the kind. The
// error gives the rule and leaves quoting the name to the caller.
func Check(kind Kind, name string) error {
	parts := strings.Split(name, "/")
	if len(parts) != 4 || parts[0] != "projects" || parts[2] != string(kind) {
		return fmt.Errorf("a full name must read projects/PROJECT/%s/ID", kind)
	}
	if err := CheckProject(parts[1]); err != nil {
		return err
	}
	if id := parts[3]; len(id) > maxLength || !idPattern.MatchString(id) || strings.HasPrefix(id, "goog") {
		return errors.New(`an ID must be 3 to 255 letters, digits or any of -_.~+%, start with a letter and not start with "goog"`)
	}
	return nil
}

// CheckProject returns an error unless project can be part of a name.
func CheckProject(project string) error {
	if len(project) > maxLength || !projectPattern.MatchString(project) {
		return errors.New("a project must be 1 to 255 letters, digits or any of -_.: and start with a letter or digit")
	}
	return nil
}

// Name returns the full name of an ID in project. A full name is returned as it is.
func Name(kind Kind, project, idOrName string) string {
	if strings.Contains(idOrName, "/") {
		return idOrName
	}
	return "projects/" + project + "/" + string(kind) + "/" + idOrName
}

// ID returns the last part of a name.
func ID(name string) string {
	return name[strings.LastIndexByte(name, '/')+1:]
}

// Project returns the project of a full name, or "" if it names none.
func Project(name string) string {
	rest, ok := strings.CutPrefix(name, "projects/")
	if !ok {
		return ""
	}
	project, _, _ := strings.Cut(rest, "/")
	return project
}
