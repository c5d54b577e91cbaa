package storage

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

// A Partitioning puts files in Hive's folders by the time of their messages. The zero value does not.
type Partitioning struct {
	// By is day or hour.
	By string
	// Attribute, if set, has the time in place of the publish time.
	Attribute string
}

// periods are the values of By.
var periods = map[string]struct {
	length time.Duration
	keys   []string
	folder string // a time layout
}{
	"day":  {24 * time.Hour, []string{"dt"}, "dt=2006-01-02/"},
	"hour": {time.Hour, []string{"dt", "hour"}, "dt=2006-01-02/hour=15/"},
}

func (p Partitioning) check() error {
	if p.By == "" && p.Attribute != "" {
		return errors.New("SIDEPOST_CLOUD_STORAGE_PARTITION_ATTRIBUTE needs SIDEPOST_CLOUD_STORAGE_PARTITION_BY, which is day or hour")
	}
	return nil
}

// startOf returns when m's partition begins, in Unix seconds. Its error is a *proxy.Refused.
func (p Partitioning) startOf(m *message.Message) (int64, error) {
	if p.By == "" {
		return 0, nil
	}
	t := m.PublishTime
	if p.Attribute != "" {
		text, found := m.Attributes.Get(p.Attribute)
		if !found {
			return 0, &proxy.Refused{Reason: fmt.Sprintf("the message has no attribute %q to choose its partition by", p.Attribute)}
		}
		var err error
		if t, err = time.Parse(time.RFC3339, strings.ToUpper(text)); err != nil || t.UTC().Year() < 1 || t.UTC().Year() > 9999 {
			return 0, &proxy.Refused{Reason: fmt.Sprintf("attribute %q is %.64q, but must be an RFC 3339 time such as 2030-01-02T03:04:05Z", p.Attribute, text)}
		}
	}
	return t.Truncate(periods[p.By].length).Unix(), nil
}

func (p Partitioning) keys() []string { return periods[p.By].keys }

func (p Partitioning) folder(start int64) string {
	return time.Unix(start, 0).UTC().Format(periods[p.By].folder)
}

// route keeps partitions apart, and schema revisions if a file can have only one.
func (s *Sink) route(m *message.Message) (r proxy.Route) {
	r.Time, _ = s.partitioning.startOf(m) // Add refuses it
	if s.format.FollowsRevisions() {
		r.Kind, _ = m.Attributes.Get(message.SchemaRevisionAttribute)
	}
	return r
}
