package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"

	"github.com/sidepost/sidepost/internal/textfile"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/sidecar/report"
)

// messageFlags give what the messages of one input share.
type messageFlags struct {
	Attribute   map[string]string `mapsep:"none" placeholder:"KEY=VALUE" help:"An attribute of every message. May be repeated."`
	OrderingKey string            `placeholder:"KEY" help:"The ordering key of every message."`
	Whole       bool              `xor:"form" help:"Take the whole input as one message, instead of each line."`
	JSON        bool              `xor:"form" help:"Read each line as a message with its attributes and key, as \"peek --json\" and \"dead list --json\" print them."`
}

// template returns a message that lacks only its data.
func (f messageFlags) template() (message.Message, error) {
	m := message.Message{Attributes: message.FromMap(f.Attribute), OrderingKey: f.OrderingKey}
	sample := m
	sample.Data = []byte("data")
	return m, sample.Check()
}

// openInput opens a file, or standard input for "-".
func openInput(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(os.Stdin), nil
	}
	return os.Open(path)
}

// eachMessage calls use with each message in r, and the line on which it starts.
func (f messageFlags) eachMessage(r io.Reader, use func(line int, m message.Message) error) error {
	template, err := f.template()
	if err != nil {
		return err
	}
	useData := func(line int, data []byte) error {
		template.Data = data
		return use(line, template)
	}
	if f.Whole {
		data, err := readWhole(r)
		if err != nil {
			return err
		}
		return useData(1, data)
	}
	text, err := refuseMultilineJSON(textfile.NewReader(r))
	switch {
	case err != nil:
		return err
	case !f.JSON:
		return eachLine(text, message.MaxRequestBytes, useData)
	}
	return eachLine(text, maxJSONLine, func(line int, text []byte) error {
		m, err := f.parse(text)
		if err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
		return use(line, m)
	})
}

// maxJSONLine has room for the largest message in base64.
const maxJSONLine = 16 << 20

// parse reads a line of --json. The flags' attributes and key win over its own.
func (f messageFlags) parse(line []byte) (m message.Message, err error) {
	var shown report.Message
	if err := json.Unmarshal(line, &shown, json.RejectUnknownMembers(true)); err != nil {
		if wrong, ok := errors.AsType[*json.SemanticError](err); ok {
			err = fmt.Errorf("the value at %.100q does not belong", cmp.Or(wrong.JSONPointer, "/"))
		}
		return m, fmt.Errorf(`want {"data": BASE64, "attributes": {…}, "orderingKey": …}, or leave out --json to send the line itself: %.300w`, err)
	}
	attributes := map[string]string{}
	maps.Copy(attributes, shown.Attributes)
	maps.DeleteFunc(attributes, func(key, _ string) bool { return strings.HasPrefix(key, "googclient_schema") }) // the topic sets them
	maps.Copy(attributes, f.Attribute)
	m = message.Message{Data: shown.Data, Attributes: message.FromMap(attributes), OrderingKey: cmp.Or(f.OrderingKey, shown.OrderingKey)}
	return m, m.Check()
}

// readWhole keeps the bytes as they are, unless they are JSON with a byte order mark.
func readWhole(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, message.MaxRequestBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > message.MaxRequestBytes:
		return nil, fmt.Errorf("the input is too long for one message, which must fit in %d bytes", message.MaxRequestBytes)
	case len(data) == 0:
		return nil, errors.New("the input is empty")
	}
	if text, err := io.ReadAll(textfile.NewReader(bytes.NewReader(data))); err == nil && jsontext.Value(text).IsValid(jsontext.AllowDuplicateNames(true)) {
		return text, nil
	}
	return data, nil
}

// refuseMultilineJSON returns all of r, unless it starts with a JSON object or
// array of several lines. It reads no further than it takes to tell.
func refuseMultilineJSON(r io.Reader) (io.Reader, error) {
	var seen bytes.Buffer
	limited := &io.LimitedReader{R: r, N: message.MaxRequestBytes}
	decoder := jsontext.NewDecoder(io.TeeReader(limited, &seen), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if kind := decoder.PeekKind(); kind == '{' || kind == '[' {
		value, err := decoder.ReadValue()
		if err != nil && limited.N == 0 {
			value = bytes.TrimSpace(seen.Bytes())
		}
		if bytes.Contains(value, []byte("\n")) {
			return nil, errors.New("the input is JSON that spans lines, and each line would become a message; " +
				"put each message on one line, as `jq -c` does, or give publish or check --whole for one message of it all")
		}
	}
	return io.MultiReader(&seen, r), nil
}

// eachLine calls use with every line that is not blank, without its ending.
// Lines count from 1, and use may keep them. It reads from r only when it has
// no whole line left.
func eachLine(r io.Reader, maxBytes int, use func(number int, line []byte) error) error {
	text := bufio.NewReader(r)
	for number := 1; ; number++ {
		line, err := readLine(text, maxBytes)
		if len(line) > maxBytes {
			return lineTooLong(number)
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if len(bytes.TrimSpace(line)) > 0 {
			if err := use(number, line); err != nil {
				return err
			}
		}
		if err != nil {
			return nil
		}
	}
}

// readLine gives up on a line as soon as it cannot be a message.
func readLine(r *bufio.Reader, maxBytes int) ([]byte, error) {
	var line []byte
	for {
		part, err := r.ReadSlice('\n')
		line = append(line, part...)
		if !errors.Is(err, bufio.ErrBufferFull) || len(line) > maxBytes+len("\r\n") {
			return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")), err
		}
	}
}

func lineTooLong(number int) error {
	return fmt.Errorf("line %d is too long: a message, with its attributes and the topic's name, must fit in %d bytes", number, message.MaxRequestBytes)
}
