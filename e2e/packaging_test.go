//go:build linux && !race

package e2e

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sidepost/sidepost/internal/standin/googletest"
)

// TestPackaging compiles once: both halves run scripts/build.sh for this machine.
func TestPackaging(t *testing.T) {
	if testing.Short() {
		t.Skip("compiles the release binary")
	}
	t.Run("image", testImage)
	t.Run("archive", testArchive)
}

func testImage(t *testing.T) {
	dockerfile, err := os.ReadFile("../Dockerfile")
	must(t, err)
	instruction := func(pattern string) string {
		return string(regexp.MustCompile("(?m)^" + pattern + "$").FindSubmatch(dockerfile)[1])
	}
	if user := instruction("USER (.*)"); user != "65532:65532" {
		t.Fatalf("the image's user is %s", user)
	}
	root := t.TempDir()
	must(t, os.Chmod(filepath.Dir(root), 0o755)) //nolint:gosec // another user must reach the binary
	shell(t, "..", strings.ReplaceAll(instruction(`RUN (.*build\.sh.*)`), "/out", root), "TARGETOS=linux", "TARGETARCH="+runtime.GOARCH)
	program, data := root+"/sidepost", root+instruction("ENV SIDEPOST_DATA_DIR=(.*)")

	file, err := elf.Open(program)
	must(t, err)
	defer file.Close()
	if file.Section(".interp") != nil {
		t.Error("the binary needs a dynamic loader, which the image lacks")
	}

	if os.Getuid() != 0 {
		t.Skip("only root can run the binary as the image's user")
	}
	must(t, os.Chown(data, 65532, 65532))
	// The variables only keep the process on loopback and in its folder.
	env := slices.Concat(googletest.New(t).Env(), anyPorts, []string{"SIDEPOST_DATA_DIR=" + data})
	inImage := func(env []string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir, cmd.Env = "/", env
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65532, Gid: 65532}}
		return cmd
	}
	wantText(t, outputOf(t, inImage([]string{}, "version")), "linux/"+runtime.GOARCH)

	p := &process{t: t}
	p.launch(inImage(append(env, "SIDEPOST_TOPIC=events")))
	p.awaitStart()
	c := p.client()
	c.publish("stored")
	c.pullTexts("stored")
	p.stop()
}

func testArchive(t *testing.T) {
	dist := t.TempDir()
	shell(t, "..", "scripts/release.sh v0.0.0 linux/"+runtime.GOARCH, "DIST="+dist)
	dir, name := filepath.Join(dist, "v0.0.0"), "sidepost_v0.0.0_linux_"+runtime.GOARCH
	wantText(t, shell(t, dir, "sha256sum -c checksums.txt && tar -xvzf "+name+".tar.gz"), name+".tar.gz: OK", name+"/LICENSE")

	demo := exec.CommandContext(t.Context(), filepath.Join(dir, name, "sidepost"), "demo")
	demo.Dir, demo.Env = t.TempDir(), googletest.New(t).Env()
	wantText(t, outputOf(t, demo), "orders")
}
