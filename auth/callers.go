package auth

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/sidepost/sidepost/internal/textfile"
)

// A Role is what the holder of a token may do.
type Role string

// The roles.
const (
	Admin     Role = "admin"
	Publish   Role = "publish"
	Subscribe Role = "subscribe"
)

// methods are those of the Pub/Sub API that each lesser role may call. GetSubscription
// is not among them, since an endpoint's URL may hold a secret.
var methods = map[Role][]string{
	Publish:   {"Publish", "GetTopic", "GetSchema", "ValidateMessage"},
	Subscribe: {"Pull", "StreamingPull", "Acknowledge", "ModifyAckDeadline", "GetSchema"},
}

// Allows reports whether the role may call a method. The empty method is any that needs only a token.
func (r Role) Allows(method string) bool {
	return r == Admin || method == "" || slices.Contains(methods[r], method)
}

// A Caller is the holder of a token.
type Caller struct {
	Token string
	Role  Role
	Name  string // for the log
}

// CheckToken reports why text cannot be a token.
func CheckToken(text string) error {
	if strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return errors.New("must be printable ASCII without spaces, to fit in a header")
	}
	return nil
}

// ParseTokens reads a token file: one token a line, then optionally a role and a
// name. Its errors quote nothing, since any word may be a misplaced token. Beside
// the first, it returns the callers of the good lines.
func ParseTokens(text []byte) (callers []Caller, fault error) {
	lines := map[string]int{}
	for i, line := range strings.Split(string(text), "\n") {
		words := strings.Fields(line)
		if len(words) == 0 || strings.HasPrefix(words[0], "#") {
			continue
		}
		c := Caller{Token: words[0], Role: Admin, Name: fmt.Sprint("line ", i+1)}
		if len(words) > 1 {
			c.Role = Role(strings.ToLower(words[1]))
		}
		if len(words) > 2 {
			c.Name = strings.Join(words[2:], " ")
		}
		switch err := CheckToken(c.Token); {
		case err != nil:
			fault = cmp.Or(fault, fmt.Errorf("line %d: the token %w", i+1, err))
		case c.Role != Admin && methods[c.Role] == nil:
			fault = cmp.Or(fault, fmt.Errorf("line %d: the word after the token must be its role: admin, publish or subscribe", i+1))
		case lines[c.Token] > 0:
			fault = cmp.Or(fault, fmt.Errorf("line %d repeats the token of line %d; a token has one role", i+1, lines[c.Token]))
		default:
			callers, lines[c.Token] = append(callers, c), i+1
		}
	}
	if len(callers) == 0 && fault == nil {
		return nil, errors.New("it holds no token; give one a line, such as `openssl rand -hex 24` prints")
	}
	return callers, fault
}

// Callers knows who holds which token. A nil one lets anyone in.
type Callers struct {
	fixed callerIndex
	file  *textfile.Watched[callerIndex] // nil without one
}

// A callerIndex goes by a token's hash, so that the time of a lookup tells nothing of the token.
type callerIndex map[[sha256.Size]byte]Caller

func index(callers ...Caller) callerIndex {
	byHash := callerIndex{}
	for _, c := range callers {
		byHash[sha256.Sum256([]byte(c.Token))] = c
	}
	return byHash
}

// NewCallers takes an admin's token and a token file, of which either may be empty.
func NewCallers(token, file string, log *slog.Logger) (*Callers, error) {
	if token == "" && file == "" {
		return nil, nil
	}
	c := &Callers{}
	if token != "" {
		c.fixed = index(Caller{token, Admin, "SIDEPOST_API_TOKEN"})
	}
	if file == "" {
		return c, nil
	}
	var err error
	c.file, err = textfile.Watch(file, func(text []byte) (callerIndex, error) {
		callers, err := ParseTokens(text)
		return index(callers...), err
	}, logChange(log, "SIDEPOST_API_TOKEN_FILE"))
	if err != nil {
		return nil, fmt.Errorf("SIDEPOST_API_TOKEN_FILE: %w", err)
	}
	return c, nil
}

func logChange(log *slog.Logger, variable string) func(error) {
	return func(err error) {
		if err != nil {
			log.Error("a file has changed and cannot be used; its earlier content stands", "setting", variable, "error", err)
		} else {
			log.Info("a file has changed and was read again", "setting", variable)
		}
	}
}

func (c *Callers) find(token string) (Caller, bool) {
	hash := sha256.Sum256([]byte(token))
	caller, found := c.fixed[hash]
	if !found && c.file != nil {
		listed, _ := c.file.Get()
		caller, found = listed[hash]
	}
	return caller, found
}

// Problem says why the token file's present content is not in force.
func (c *Callers) Problem() error {
	if c == nil || c.file == nil {
		return nil
	}
	if _, err := c.file.Get(); err != nil {
		return fmt.Errorf("the earlier tokens of SIDEPOST_API_TOKEN_FILE still stand: %w", err)
	}
	return nil
}
