// Package sidepost holds only the test of the module's layout.
package sidepost

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/sidepost/sidepost/"

// layers are the top folders, in the order of docs/architecture.md.
var layers = [][]string{
	{"cmd", "bench", "e2e", "deploy"},
	{"sideposttest"},
	{"sidecar"},
	{"sources", "sinks"},
	{"broker"},
	{"proxy"},
	{"config"},
	{"rules"},
	{"auth", "avro", "message"},
	{"internal"},
}

func top(importPath string) string {
	folder, _, _ := strings.Cut(importPath, "/")
	return folder
}

func layer(t *testing.T, importPath string) int {
	i := slices.IndexFunc(layers, func(folders []string) bool { return slices.Contains(folders, top(importPath)) })
	if i < 0 {
		t.Errorf("%s is in no layer; add it here and to docs/architecture.md", importPath)
	}
	return i
}

func TestImportsPointDown(t *testing.T) {
	files := 0
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.Name() == "testdata" || len(path) > 1 && path[0] == '.') && entry.IsDir() {
			return filepath.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		files++
		from := filepath.ToSlash(path)
		for _, spec := range file.Imports {
			to, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			switch {
			case !ours || top(to) == top(from):
			case layer(t, to) <= layer(t, from):
				t.Errorf("%s imports %s, which is not below it", from, to)
			// The broker imports these two, so they must do without as well.
			case slices.Contains([]string{"broker", "proxy", "rules"}, top(from)) && (to == "config" || to == "auth"):
				t.Errorf("%s imports %s, on which the broker must not depend", from, to)
			}
		}
		return nil
	})
	if err != nil || files < 100 {
		t.Fatalf("read %d files: %v", files, err)
	}
}
