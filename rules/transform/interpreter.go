package transform

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"modernc.org/quickjs"

	"github.com/sidepost/sidepost/message"
)

const (
	memoryLimit = 128 << 20
	// maxErrorRunes keeps an error within the size of a dead letter's attribute.
	maxErrorRunes = 200
	// maxOutputBytes leaves room for attributes whose every byte is escaped.
	maxOutputBytes = message.MaxRequestBytes + 1<<20
)

var (
	//go:embed harness.js
	harness string
	//go:embed utc.js
	utc string

	identifier = regexp.MustCompile(`^[\pL_$][\pL\pM\pN_$]*$`)
	position   = regexp.MustCompile(`<eval>:(\d+):(\d+)`)
)

// An input is the arguments of the wrapper in harness.js, all strings.
type input []any

type output struct {
	attributes           message.Attributes
	data                 string
	dataChanged, dropped bool
}

// An interpreter holds one function in a VM that has ECMAScript's built-ins
// and nothing else. It starts the VM when it needs one.
type interpreter struct {
	name, code string
	limit      time.Duration // of one call
	allowed    time.Duration // to what the VM does now
	vm         *quickjs.VM
	wrapper    quickjs.Value
}

// run calls the function, or only loads it if in is nil. A VM in which a call
// failed is not used again. Since earlier messages may have damaged its globals
// or filled its memory, a quick failure counts only if it recurs in a new VM.
func (js *interpreter) run(in input) (output, error) {
	used, start := js.vm != nil, time.Now()
	out, err := js.call(in)
	if err == nil {
		return out, nil
	}
	js.close()
	if used && time.Since(start) < js.limit {
		return js.run(in)
	}
	return output{}, js.describe(err)
}

func (js *interpreter) call(in input) (out output, err error) {
	defer func() {
		// The engine reports a broken invariant by panicking. Such a VM cannot be freed safely.
		if p := recover(); p != nil {
			js.vm, js.wrapper, err = nil, quickjs.Value{}, fmt.Errorf("the interpreter failed: %v", p)
		}
	}()
	if js.vm == nil {
		err = js.load()
	}
	if err != nil || in == nil {
		return out, err
	}
	result, err := js.wrapper.Call(quickjs.UndefinedValue, in...)
	if err != nil {
		return out, err
	}
	text, kept := result.(string)
	if len(text) > maxOutputBytes {
		return out, fmt.Errorf("the result has %d bytes; the limit is %d", len(text), message.MaxRequestBytes)
	}
	if !kept {
		return output{dropped: true}, nil
	}
	return parseOutput(text)
}

func parseOutput(text string) (out output, err error) {
	next := func() string {
		var line string
		line, text, _ = strings.Cut(text, "\n")
		value, plain := strings.CutPrefix(line, "=")
		if !plain && json.Unmarshal([]byte(line), &value) != nil {
			err = errors.New("the returned attributes must be an object of strings")
		}
		return strings.ToValidUTF8(value, "\ufffd") // as JSON reads a lone surrogate
	}
	attributes := map[string]string{}
	for text != "" && text[0] != '\n' {
		name := next()
		attributes[name] = next()
	}
	out.attributes = message.FromMap(attributes)
	out.data, out.dataChanged = strings.CutPrefix(text, "\n")
	return out, err
}

func (js *interpreter) load() (err error) {
	if !identifier.MatchString(js.name) {
		return errors.New("the name is not a JavaScript identifier")
	}
	if js.vm, err = quickjs.NewVM(); err != nil {
		return err
	}
	js.vm.SetMemoryLimit(memoryLimit)
	if err := js.allow(loadFactor * js.limit); err != nil {
		return err
	}
	wrap, err := js.vm.EvalValue(utc+harness, quickjs.EvalGlobal)
	if err != nil {
		return err
	}
	defer wrap.Free()
	last, err := js.vm.EvalValue(js.code, quickjs.EvalGlobal)
	if err != nil {
		return err
	}
	last.Free()
	if kind, err := js.vm.Eval("typeof "+js.name, quickjs.EvalGlobal); err != nil || kind != "function" {
		return errors.New("the code defines no function of that name at its top level")
	}
	transform, err := js.vm.EvalValue(js.name, quickjs.EvalGlobal)
	if err != nil {
		return err
	}
	defer transform.Free()
	if js.wrapper, err = wrap.CallValue(quickjs.UndefinedValue, transform); err != nil {
		return err
	}
	return js.allow(js.limit)
}

func (js *interpreter) allow(limit time.Duration) error {
	js.allowed = limit
	return js.vm.SetEvalTimeout(limit)
}

func (js *interpreter) close() {
	if js.wrapper.VM() != nil {
		js.wrapper.Free()
	}
	if js.vm != nil {
		_ = js.vm.Close() // Always nil.
		js.vm = nil
	}
}

// describe shortens err, and adds the place in the code where it was thrown.
func (js *interpreter) describe(err error) error {
	var where string
	if thrown, ok := errors.AsType[*quickjs.Error](err); ok {
		if thrown.Name == "InternalError" && thrown.Message == "interrupted" {
			return ranPast(js.allowed)
		}
		if at := position.FindStringSubmatch(thrown.Stack); at != nil {
			where = fmt.Sprintf(" (line %.9s, column %.9s)", at[1], at[2])
		}
	}
	return fmt.Errorf("%.*s%s", maxErrorRunes, err.Error(), where)
}

func ranPast(limit time.Duration) error { return fmt.Errorf("ran past the limit of %v", limit) }
