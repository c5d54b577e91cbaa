package browse

import (
	"strings"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/rules/filter"
	"github.com/sidepost/sidepost/sidecar/report"
)

// A Selector picks the messages that meet all of its conditions. The zero value picks all.
type Selector struct {
	// Owner, if set, picks the dead letters of that subscription.
	Owner string
	// SharesTopic says that other subscriptions send their letters to the same topic.
	SharesTopic bool

	IDs    map[string]bool // of a letter, the original one
	Filter *filter.Filter
	Reason string  // a part of a letter's reason, in lower case
	Kind   *string // its [deadletter.Kind]
	// Since and Until bound when it was published, or became a letter.
	Since, Until time.Time
	// Limit, if set, is the most to pick.
	Limit uint64
}

// Pick reports whether m is wanted, and counts it. Counts.More is set by the
// first message beyond the limit, after which there is no need to go on.
func (s *Selector) Pick(m *message.Message, counts *report.Search) bool {
	counts.Scanned++
	switch anonymous := s.Owner != "" && deadletter.Anonymous(m); {
	case anonymous && s.SharesTopic:
		counts.Anonymous++
	case s.Owner != "" && !anonymous && !deadletter.From(m, s.Owner):
		counts.Others++
	case !s.matches(m):
	case s.Limit > 0 && counts.Matched >= s.Limit:
		counts.More = true
	default:
		counts.Matched++
		return true
	}
	return false
}

func (s *Selector) matches(m *message.Message) bool {
	switch {
	case m.PublishTime.Before(s.Since), !s.Until.IsZero() && m.PublishTime.After(s.Until):
		return false
	case len(s.IDs) > 0 && !s.IDs[s.idOf(m)]:
		return false
	case s.Reason != "" && !mentions(strings.ToLower(deadletter.Reason(m)), s.Reason):
		return false
	case s.Kind != nil && deadletter.Kind(deadletter.Reason(m)) != *s.Kind:
		return false
	}
	return s.Filter.Match(m.Attributes)
}

func (s *Selector) idOf(m *message.Message) string {
	if s.Owner != "" {
		return deadletter.OriginalID(m)
	}
	return m.ID
}

// mentions is [strings.Contains], except that it splits no number: 422 is not in 14227.
func mentions(text, part string) bool {
	isDigit := func(i int) bool { return i >= 0 && i < len(text) && text[i] >= '0' && text[i] <= '9' }
	splitsNumber := func(at int) bool { return isDigit(at-1) && isDigit(at) }
	for from := 0; ; from++ {
		i := strings.Index(text[from:], part)
		if i < 0 {
			return false
		}
		from += i
		if !splitsNumber(from) && !splitsNumber(from+len(part)) {
			return true
		}
	}
}
