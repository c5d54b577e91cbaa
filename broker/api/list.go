package api

import (
	"encoding/base64"
	"strings"

	"github.com/sidepost/sidepost/rules/resource"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
)

type pageRequest interface {
	GetPageSize() int32
	GetPageToken() string
}

// page returns the requested part of those items, sorted by name, whose name
// has the prefix. A token is the last name given, so it survives deletions.
func page[T any](req pageRequest, prefix string, items []T, name func(T) string) (result []T, next string, err error) {
	after, err := base64.RawURLEncoding.DecodeString(req.GetPageToken())
	if err != nil || (len(after) > 0 && !strings.HasPrefix(string(after), prefix)) {
		return nil, "", invalid("page_token did not come from this list")
	}
	size := min(int(req.GetPageSize()), maxPageSize)
	if size < 0 {
		return nil, "", invalid("page_size is %d; it may not be negative", size)
	} else if size == 0 {
		size = defaultPageSize
	}
	for _, item := range items {
		if n := name(item); !strings.HasPrefix(n, prefix) || n <= string(after) {
			continue
		}
		if len(result) == size {
			return result, base64.RawURLEncoding.EncodeToString([]byte(name(result[size-1]))), nil
		}
		result = append(result, item)
	}
	return result, "", nil
}

func pageOfNames(req pageRequest, names []string) ([]string, string, error) {
	return page(req, "projects/", names, func(name string) string { return name })
}

type projectRequest interface {
	pageRequest
	GetProject() string
}

// pageOfProject is page for the resources of the request's project.
func pageOfProject[T any](req projectRequest, items []T, name func(T) string) ([]T, string, error) {
	if err := checkProject(req.GetProject()); err != nil {
		return nil, "", err
	}
	return page(req, req.GetProject()+"/", items, name)
}

func checkProject(name string) error {
	if id, ok := strings.CutPrefix(name, "projects/"); !ok || resource.CheckProject(id) != nil {
		return invalid("invalid project name %.300q: it must read projects/PROJECT", name)
	}
	return nil
}
