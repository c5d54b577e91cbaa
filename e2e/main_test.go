// Package e2e tests the built binary as its users run it.
package e2e

import (
	"encoding/pem"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	// The test cache sees only imports, so this makes it notice a changed product.
	_ "github.com/sidepost/sidepost/cmd/sidepost/demo"
)

// patience bounds every wait. Only a failing test uses it up.
const patience = 2 * time.Minute

const commandDir = "../cmd/sidepost"

var binary string

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them than there are cores run at once.
	_ = flag.Set("test.parallel", "16")
	if withRace { // which makes them compute
		_ = flag.Set("test.parallel", "7")
	}
	flag.Parse()
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) error {
	dir, err := os.MkdirTemp("", "sidepost-e2e-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "sidepost.exe") // Windows needs the suffix, and others allow it
	if out, err := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", withRace), "-o", binary, commandDir).CombinedOutput(); err != nil {
		return fmt.Errorf("build: %w\n%s", err, out)
	}
	m.Run()
	return nil
}

// eventually waits until done reports true.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("missing %q in:\n%s", part, got)
		}
	}
}

// numbered returns prefix-0, prefix-1 and so on.
func numbered(prefix string, n int) []string {
	texts := make([]string, n)
	for i := range texts {
		texts[i] = fmt.Sprintf("%s-%d", prefix, i)
	}
	return texts
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func writePEM(t *testing.T, kind string, der []byte) string {
	t.Helper()
	return writeFile(t, "block.pem", string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
}

func wantEmptyFolder(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("%s holds %v, %v; want nothing", dir, left, err)
	}
}

// skipUnderRace is for a test of bulk, which the detector would only slow.
func skipUnderRace(t *testing.T) {
	t.Helper()
	if withRace {
		t.Skip("it runs without the race detector")
	}
}
