package sideposttest

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"

	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/sidecar/report"
	"github.com/sidepost/sidepost/sinks/row"
)

// tableFile returns the path of one of a table's files.
func (s *Sidepost) tableFile(table, suffix string) string {
	s.tb.Helper()
	parsed, err := resource.ParseTable(table)
	s.check("table "+table, err)
	tables, _ := s.sidecar.ExportFolders()
	return filepath.Join(tables, parsed.String()+suffix)
}

// CreateTable gives the table project.dataset.table its columns, in JSON as "bq show --schema"
// prints them. Only a subscription with UseTableSchema needs that: otherwise a table takes the columns that fit.
func (s *Sidepost) CreateTable(table, columns string) {
	s.tb.Helper()
	_, err := row.ParseSchemaJSON([]byte(columns))
	s.check("the columns of "+table, err)
	s.check("create "+table, os.WriteFile(s.tableFile(table, ".schema.json"), []byte(columns), 0o600))
}

// Rows decodes each row of a table from JSON, in the order of writing. Call Wait first.
func (s *Sidepost) Rows[Row any](table string) (rows []Row) {
	s.tb.Helper()
	text, err := os.ReadFile(s.tableFile(table, ".jsonl"))
	if !errors.Is(err, fs.ErrNotExist) {
		s.check("read "+table, err)
	}
	for line := range bytes.Lines(text) {
		var r Row
		s.check("decode a row of "+table, json.Unmarshal(line, &r))
		rows = append(rows, r)
	}
	return rows
}

// Files returns the content of each finished file in a bucket, by its name. Call Wait first.
func (s *Sidepost) Files(bucket string) map[string][]byte {
	s.tb.Helper()
	_, buckets := s.sidecar.ExportFolders()
	folder, files := os.DirFS(filepath.Join(buckets, bucket)), map[string][]byte{}
	err := fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name], err = fs.ReadFile(folder, name)
		}
		return err
	})
	if !errors.Is(err, fs.ErrNotExist) {
		s.check("read bucket "+bucket, err)
	}
	return files
}

// A DeadLetter is a message as it was published, and why it was given up.
type DeadLetter struct {
	ID          string
	Data        []byte
	Attributes  map[string]string
	OrderingKey string
	Attempts    int
	Reason      string
}

// DeadLetters returns those of a subscription, and leaves them where they are. Call Wait first.
func (s *Sidepost) DeadLetters(subscription string) []DeadLetter {
	s.tb.Helper()
	letters, err := s.deadLetters(subscription)
	s.check("list the dead letters of "+subscription, err)
	return letters
}

func (s *Sidepost) deadLetters(subscription string) (letters []DeadLetter, err error) {
	body, _ := json.Marshal(report.Request{Subscription: subscription, Dead: true}) // it has only text
	request, err := http.NewRequestWithContext(s.tb.Context(), http.MethodPost, "http://"+s.sidecar.AdminAddress()+"/api/messages", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	// The test may have replaced the default client's transport.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(response.Body) // as much as there is
		return nil, errors.New(string(bytes.TrimSpace(reason)))
	}
	for lines := json.NewDecoder(response.Body); ; {
		var line report.Line
		if err := lines.Decode(&line); err != nil {
			return nil, err
		}
		switch m := line.Message; {
		case m != nil:
			letters = append(letters, DeadLetter{m.ID, m.Data, m.Attributes, m.OrderingKey, m.Failures, m.Reason})
		case line.Search.Error != "":
			return nil, errors.New(line.Search.Error)
		case line.Search.Done:
			return letters, nil
		}
	}
}
