package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sidepost/sidepost/internal/textfile"
	"github.com/sidepost/sidepost/message"
)

// messageFlags give what the messages of one input share.
type messageFlags struct {
	Attribute   map[string]string `mapsep:"none" placeholder:"KEY=VALUE" help:"An attribute of every message. May be repeated."`
	OrderingKey string            `placeholder:"KEY" help:"The ordering key of every message."`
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

// eachLine calls use with every line that is not blank, without its ending.
// Lines count from 1, and use may keep them. It reads from r only when it has
// no whole line left.
func eachLine(r io.Reader, use func(number int, line []byte) error) error {
	text := bufio.NewReader(textfile.NewReader(r))
	for number := 1; ; number++ {
		line, err := readLine(text)
		if len(line) > message.MaxRequestBytes {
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
func readLine(r *bufio.Reader) ([]byte, error) {
	var line []byte
	for {
		part, err := r.ReadSlice('\n')
		line = append(line, part...)
		if !errors.Is(err, bufio.ErrBufferFull) || len(line) > message.MaxRequestBytes+len("\r\n") {
			return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")), err
		}
	}
}

func lineTooLong(number int) error {
	return fmt.Errorf("line %d is too long: a message, with its attributes and the topic's name, must fit in %d bytes", number, message.MaxRequestBytes)
}
