package main

import (
	"bufio"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"

	"github.com/sidepost/sidepost/internal/terminal"
	"github.com/sidepost/sidepost/sidecar/report"
)

// search follows a search of the sidecar's to its end, and prints each message in a format.
// It says on standard error what the search has left out.
func search(ctx context.Context, admin *listener, endpoint string, request report.Request, format func([]byte, *report.Message) []byte) (last report.Search, err error) {
	body, err := post(ctx, admin, endpoint, request)
	if err != nil {
		return last, err
	}
	defer body.Close()
	out, progress := bufio.NewWriterSize(os.Stdout, 64<<10), newProgress()
	defer progress.clear()
	sharesScreen := terminal.Is(os.Stdout)
	var text []byte
	for lines := jsontext.NewDecoder(bufio.NewReaderSize(body, 64<<10)); !last.Done && err == nil; {
		var line report.Line
		if err := json.UnmarshalDecode(lines, &line); err != nil {
			return last, errors.Join(out.Flush(), fmt.Errorf("the search stopped early, as the sidecar's answer broke off: %w", err))
		}
		if sharesScreen {
			progress.clear()
		}
		if line.Message != nil {
			text = format(text[:0], line.Message)
			_, err = out.WriteString(terminal.Text(string(text)))
		} else if line.Search != nil {
			last, err = *line.Search, out.Flush()
			progress.show(fmt.Sprintf("%d searched, %d found", last.Scanned, last.Matched))
		}
	}
	progress.clear()
	if last.Error != "" {
		return last, errors.New("the search is incomplete: " + last.Error)
	}
	noteLeftOut(last)
	return last, err
}

func noteLeftOut(s report.Search) {
	if s.More {
		fmt.Fprintf(os.Stderr, "Stopped at %d, and more match; --limit sets how many.\n", s.Matched)
	}
	if s.Anonymous > 0 {
		fmt.Fprintf(os.Stderr, "Left out %s with no room to name their subscription; \"sidepost peek %s\" shows them.\n", counted(s.Anonymous, "letter"), s.From)
	}
}
