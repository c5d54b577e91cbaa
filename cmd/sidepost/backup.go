package main

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/broker/archive"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/internal/disk"
	"github.com/sidepost/sidepost/internal/terminal"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/sidecar/report"
)

type backupCommand struct {
	File string `arg:"" help:"The archive to write; - for standard output."`
}

func (backupCommand) Help() string {
	return `The archive is a tar file with every message that was confirmed before it began, and each subscription's progress. Publishing and delivery go on. The file appears only once it is whole and verified. It holds the local signer's private key, so keep it as you would that.

Example:

	sidepost backup sidepost.tar
	kubectl exec sidepost-0 -- /sidepost backup - > sidepost.tar`
}

func (c backupCommand) Run(ctx context.Context, admin *listener) error {
	ctx, stop := signal.NotifyContext(ctx, stopSignals...) // so that the draft is removed
	defer stop()
	if c.File == "-" {
		if terminal.Is(os.Stdout) {
			return errors.New("standard output is a terminal; redirect it, or name a file")
		}
		_, err := download(ctx, admin, os.Stdout)
		return err
	}
	if info, err := os.Stat(c.File); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; name one, or give - and redirect the output", c.File)
	}
	if !mayReplace(c.File) {
		return fmt.Errorf("%s exists, and is not an earlier backup; name another file", c.File)
	}
	dir := filepath.Dir(c.File)
	draft, err := os.CreateTemp(dir, "."+filepath.Base(c.File)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	size, err := download(ctx, admin, draft)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err == nil {
		err = errors.Join(os.Rename(draft.Name(), c.File), disk.OS.SyncDir(dir))
	}
	if err != nil {
		return err
	}
	return say("Wrote %d bytes to %s", size, c.File)
}

// mayReplace keeps a slip from destroying another file, such as one of the data folder.
func mayReplace(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	_, err = tar.NewReader(file).Next()
	return err == nil || errors.Is(err, io.EOF)
}

// download verifies the archive as it passes.
func download(ctx context.Context, admin *listener, to io.Writer) (size int64, err error) {
	body, err := post(ctx, admin, "backup", report.Request{})
	if err != nil {
		return 0, err
	}
	defer body.Close()
	out := bufio.NewWriterSize(to, 64<<10)
	metered := newMeter(ctx, io.TeeReader(body, out))
	defer metered.clear()
	if err = archive.Verify(metered); err == nil {
		_, err = io.Copy(io.Discard, metered) // the end that tar expects
	}
	if err := cmp.Or(context.Cause(ctx), out.Flush(), err); err != nil {
		return 0, fmt.Errorf("the backup failed: %w", err)
	}
	return metered.bytes, nil
}

type restoreCommand struct {
	File string `arg:"" help:"The archive to read; - for standard input."`
}

func (restoreCommand) Help() string {
	return `It fills SIDEPOST_DATA_DIR, which must be empty or absent, and verifies every file. A cut or damaged archive leaves nothing behind. What was acked since the backup is delivered again.

Example:

	SIDEPOST_DATA_DIR=/data sidepost restore sidepost.tar`
}

func (c restoreCommand) Run(ctx context.Context) error {
	cfg, err := config.LoadProcess(os.Environ())
	if err != nil {
		return err
	}
	if reason := cfg.Source.Kind.WhyNot(capability.Backup); reason != "" {
		return errors.New(reason)
	}
	input, err := openInput(c.File)
	if err != nil {
		return err
	}
	defer input.Close()
	ctx, stop := signal.NotifyContext(ctx, stopSignals...)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends a read that blocks
	metered := newMeter(ctx, input)
	err = broker.Restore(cfg.DataDir, metered)
	metered.clear()
	if err != nil {
		return err
	}
	return say("Restored %s", cfg.DataDir)
}

// A meter shows how much has been read, and fails once its context has ended.
type meter struct {
	*progress
	ctx   context.Context
	from  io.Reader
	bytes int64
	shown time.Time
}

func newMeter(ctx context.Context, from io.Reader) *meter {
	return &meter{progress: newProgress(), ctx: ctx, from: from}
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.from.Read(p)
	m.bytes += int64(n)
	if time.Since(m.shown) > watchInterval {
		m.shown = time.Now()
		m.show(fmt.Sprintf("%d MiB", m.bytes>>20))
	}
	return n, cmp.Or(context.Cause(m.ctx), err)
}
