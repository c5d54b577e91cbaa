// Command bench compares Sidepost with its peers at draining a backlog from a
// neutral Pub/Sub server into a destination that does almost nothing.
//
//	go run ./bench [-run push] [-count 200000] [-bento PATH]
//
// The program under test has one core and the harness another, so it needs
// Linux and two idle cores. Machines differ: only the ratios of one run compare.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
)

type options struct {
	scenarios, programs regexp.Regexp
	size, count, runs   int
	bento               string
}

func main() {
	var o options
	everything := regexp.MustCompile("")
	flag.TextVar(&o.scenarios, "run", everything, "run only the scenarios that match `regexp`")
	flag.TextVar(&o.programs, "programs", everything, "measure only the programs that match `regexp`: sidepost, forwarder, bento")
	flag.IntVar(&o.size, "size", 1024, "`bytes` in a message's payload")
	flag.IntVar(&o.count, "count", 200_000, "`messages` in the backlog")
	flag.IntVar(&o.runs, "runs", 3, "`times` to run each program; the median is reported")
	flag.StringVar(&o.bento, "bento", "", "`path` of a Bento binary to measure as a peer")
	flag.Parse()
	log.SetFlags(0)
	if err := run(&o); err != nil {
		log.Fatal("bench: ", err)
	}
}

func run(o *options) error {
	if o.count < 1 || o.count > maxCount || o.runs < 1 {
		return fmt.Errorf("-count must be from 1 to %d, and -runs at least 1", maxCount)
	}
	payload, err := newOrder(o.size)
	if err != nil {
		return err
	}
	chosen := slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return !o.scenarios.MatchString(s.name) })
	if len(chosen) == 0 {
		return errors.New("-run matches no scenario")
	}
	for _, s := range chosen {
		if s.file > 0 && o.count%s.file != 0 {
			return fmt.Errorf("for %s, -count must be a multiple of %d, or the last file waits for its time limit", s.name, s.file)
		}
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "sidepost-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	prepared, err := preparePrograms(ctx, o, dir)
	if err != nil {
		return err
	}
	cores, err := pinHarness()
	if err != nil {
		return err
	}

	for _, s := range chosen {
		programs := slices.DeleteFunc(slices.Clone(prepared), func(p program) bool { return s.sidepostOnly && p.isPeer() })
		if len(programs) == 0 {
			continue
		}
		results := make([][]result, len(programs))
		// Programs take turns, so that a slow spell of the machine falls on all.
		for round := range o.runs {
			for i, p := range programs {
				r, err := trial{s, p, payload, o.count, cores, dir}.run(ctx)
				if err != nil {
					return fmt.Errorf("%s with %s: %w", s.name, p.name, err)
				}
				log.Printf("%s, run %d, %s: %.0f msgs/s, %.2f µs/msg, %.0f MiB", s.name, round+1, p.name, r.rate, r.cpu, r.peak)
				results[i] = append(results[i], r)
			}
		}
		title := fmt.Sprintf("%s: %d messages of %d bytes, median of %d", s.name, o.count, o.size, o.runs)
		if err := report(os.Stdout, title, programs, results); err != nil {
			return err
		}
	}
	return nil
}
