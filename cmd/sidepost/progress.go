package main

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/sidepost/sidepost/internal/terminal"
)

// A progress is a line that is rewritten in place on a terminal, and shown nowhere else.
type progress struct {
	screen io.Writer
	width  int // of what is showing
}

func newProgress() *progress {
	if terminal.Is(os.Stderr) {
		return &progress{screen: os.Stderr}
	}
	return &progress{screen: io.Discard}
}

func (p *progress) show(text string) {
	_, _ = fmt.Fprintf(p.screen, "\r%-*s", p.width, text)
	p.width = len(text)
}

func (p *progress) clear() {
	if p.width > 0 {
		_, _ = fmt.Fprintf(p.screen, "\r%*s\r", p.width, "")
		p.width = 0
	}
}

// An idPrinter keeps a count below the IDs, which may share its terminal.
type idPrinter struct {
	out      io.Writer
	progress *progress
	count    int
}

func (p *idPrinter) Write(lines []byte) (int, error) {
	p.progress.clear()
	n, err := p.out.Write(lines)
	p.count += bytes.Count(lines, []byte("\n"))
	p.progress.show(fmt.Sprintf("%d published", p.count))
	return n, err
}
