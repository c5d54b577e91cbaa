package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sidepost/sidepost/internal/terminal"
	"github.com/sidepost/sidepost/internal/units"
	"github.com/sidepost/sidepost/sidecar/report"
)

type subscriptionArgument struct {
	Subscription string `arg:"" help:"The subscription's ID or full name."`
}

func (a subscriptionArgument) request() report.Request {
	return report.Request{Subscription: a.Subscription}
}

// selectorFlags pick messages. A message must meet all that are given.
type selectorFlags struct {
	subscriptionArgument
	ID     []string `name:"id" sep:"none" placeholder:"ID" help:"Only the message with this ID, which for a dead letter is the original one. May be repeated."`
	Filter nonEmpty `placeholder:"FILTER" help:"Only those whose attributes pass this Pub/Sub filter."`
	Since  moment   `placeholder:"TIME" help:"Only those published, or dead-lettered, since then: an age such as 1h, or an RFC 3339 time."`
	Until  moment   `placeholder:"TIME" help:"Only those published, or dead-lettered, up to then."`
	Limit  positive `placeholder:"N" help:"Only the oldest N."`
	DryRun bool     `help:"Only count them."`
}

func (f selectorFlags) request() report.Request {
	return report.Request{Subscription: f.Subscription, IDs: f.ID, Filter: string(f.Filter), Since: time.Time(f.Since), Until: time.Time(f.Until), Limit: uint64(f.Limit), DryRun: f.DryRun}
}

// letterFlags pick dead letters.
type letterFlags struct {
	selectorFlags
	Reason nonEmpty `placeholder:"TEXT" help:"Only those whose reason contains this, in any letter case."`
	From   string   `placeholder:"DEAD" help:"The subscription that holds them, if not the one that Sidepost finds."`
}

func (f letterFlags) request() report.Request {
	r := f.selectorFlags.request()
	r.Dead, r.Reason, r.From = true, string(f.Reason), f.From
	return r
}

// A nonEmpty keeps an unset shell variable from selecting everything.
type nonEmpty string

func (s *nonEmpty) UnmarshalText(text []byte) error {
	if strings.TrimSpace(string(text)) == "" {
		return errors.New("is empty; leave it out to select all")
	}
	*s = nonEmpty(text)
	return nil
}

type positive uint64

func (p *positive) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 10, 64)
	if err != nil || n == 0 {
		return errors.New("must be a whole number from 1")
	}
	*p = positive(n)
	return nil
}

type moment time.Time

func (m *moment) UnmarshalText(text []byte) error {
	t, err := time.Parse(time.RFC3339, string(text))
	if age, notAge := units.ParseDuration(string(text)); notAge == nil {
		t = time.Now().Add(-age)
	} else if err != nil {
		return errors.New("must be an age such as 90m or 2d, or a time such as 2030-01-02T03:04:05Z")
	}
	*m = moment(t)
	return nil
}

type consentFlag struct {
	Yes bool `short:"y" help:"Do not ask first."`
}

// confirm asks on a terminal, unless told not to. The action reads "delete 3 letters".
func (f consentFlag) confirm(action string) error {
	if f.Yes {
		return nil
	}
	if !terminal.Is(os.Stdin) {
		return fmt.Errorf("this would %s; give --yes to go on", action)
	}
	fmt.Fprintf(os.Stderr, "This will %s. Go on? [y/N] ", terminal.Line(action))
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // none is a no
	if answer := strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

// say prints a line of a command's result.
func say(format string, args ...any) error {
	_, err := fmt.Fprintf(terminal.Writer{To: os.Stdout}, format+"\n", args...)
	return err
}

// counted returns "1 letter" or "2 letters".
func counted(n uint64, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}
