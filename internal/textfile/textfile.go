// Package textfile reads text as editors and shells save it: UTF-8, or with a
// byte order mark UTF-8 or UTF-16, which Windows PowerShell's ">" writes.
package textfile

import (
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader returns r's text as UTF-8 without a byte order mark. Input that
// has no mark passes through unchanged.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, &prompt{Transformer: unicode.BOMOverride(transform.Nop)})
}

// prompt steps aside if the first byte cannot begin a mark. BOMOverride alone
// waits for three bytes, which holds up a pipe whose first line is shorter.
type prompt struct {
	transform.Transformer
	begun bool
}

func (p *prompt) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	if !p.begun && len(src) > 0 {
		p.begun = true
		if src[0] < 0xef {
			p.Transformer = transform.Nop
		}
	}
	return p.Transformer.Transform(dst, src, atEOF)
}

// Read returns the file's text as NewReader gives it.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(NewReader(f))
}
