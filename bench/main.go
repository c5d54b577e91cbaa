// Command bench measures the built binary beside its peers, and prints the
// ratios. Run it from the repository's root; docs/performance.md has the method.
//
//	go run ./bench [-run REGEXP] [-size 100,1024,65536,5000000] [-bento PATH]
//
// Brokers keep their data under TMPDIR, which should be on a real disk.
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
	"strconv"
	"strings"
	"syscall"
)

// backlogBytes bounds a backlog of large messages.
const backlogBytes = 1 << 30

type options struct {
	benchmarks, programs      regexp.Regexp
	count, runs, backlog      int
	sizes, padding, source    string
	sidepost, bento, emulator string
	chart                     string
	limits                    bool
}

func main() {
	var o options
	var names []string
	for _, b := range allBenchmarks(fromPubSub) {
		names = append(names, b.name)
	}
	everything := regexp.MustCompile("")
	flag.TextVar(&o.benchmarks, "run", everything, "run only the benchmarks that match `regexp`: "+strings.Join(names, ", "))
	flag.TextVar(&o.programs, "programs", everything, "measure only the programs that match `regexp`: sidepost, forwarder, bento, jetstream, emulator")
	flag.StringVar(&o.sizes, "size", "1024", "`bytes` in a message's payload, or a list such as 100,1024,65536,5000000")
	flag.StringVar(&o.padding, "padding", "plain", "`kind` of JSON that fills a payload: plain text, escaped and non-ASCII text, or an array")
	flag.StringVar(&o.source, "source", fromPubSub, "`source` of the deliveries: pubsub, or without peers embedded or jetstream")
	flag.IntVar(&o.count, "count", 500_000, "`messages` in a run at most; fewer if they pass 1 GiB or the job is slow")
	flag.IntVar(&o.runs, "runs", 3, "`times` to run each program; the median is reported")
	flag.IntVar(&o.backlog, "backlog", 0, "`messages` in the backlog benchmark, which runs only if this is set")
	flag.StringVar(&o.sidepost, "sidepost", "", "`path` of a Sidepost binary to measure, instead of building one")
	flag.StringVar(&o.bento, "bento", "", "`path` of a Bento binary to measure as a peer")
	flag.StringVar(&o.emulator, "emulator", installedEmulator(), "`path` of Google's cloud-pubsub-emulator script to measure as a peer")
	flag.StringVar(&o.chart, "chart", "", "`path` of an SVG file in which to draw the comparisons")
	flag.BoolVar(&o.limits, "limits", false, "give the stand-ins for Pub/Sub, BigQuery and Cloud Storage the rates and delays of Google's services")
	flag.Parse()
	log.SetFlags(0)
	if err := run(&o); err != nil {
		log.Fatal("bench: ", err)
	}
}

// orders checks the options, and returns a payload of each size.
func (o *options) orders() ([]order, error) {
	padding, known := paddings[o.padding]
	switch {
	case min(o.count, o.runs) < 1 || o.backlog < 0 || max(o.count, o.backlog) > maxCount:
		return nil, fmt.Errorf("-count, -runs and -backlog must be from 1 to %d", maxCount)
	case !slices.Contains([]string{fromPubSub, fromEmbedded, fromJetStream}, o.source):
		return nil, errors.New("-source must be pubsub, embedded or jetstream")
	case !known:
		return nil, errors.New("-padding must be plain, escaped or array")
	}
	var orders []order
	for text := range strings.SplitSeq(o.sizes, ",") {
		size, err := strconv.Atoi(text)
		if err != nil {
			return nil, fmt.Errorf("-size: %q is not a number of bytes", text)
		}
		payload, err := newOrder(size, padding)
		if err != nil {
			return nil, fmt.Errorf("-size: %w", err)
		}
		orders = append(orders, payload)
	}
	return orders, nil
}

func run(o *options) error {
	orders, err := o.orders()
	if err != nil {
		return err
	}
	chosen := slices.DeleteFunc(allBenchmarks(o.source), func(b benchmark) bool {
		return !o.benchmarks.MatchString(b.name) || b.name == "backlog" && o.backlog == 0
	})
	if len(chosen) == 0 {
		return errors.New("-run matches no benchmark; backlog needs -backlog")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	s := session{options: o, comparisons: new([]comparison)}
	if s.dir, err = os.MkdirTemp("", "sidepost-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(s.dir)
	prepared, err := preparePrograms(ctx, o, chosen, s.dir)
	if err != nil {
		return err
	}
	if s.cores, err = pinHarness(); err != nil {
		return err
	}

	// A failure spoils only its own table.
	var failures []error
	for _, b := range chosen {
		programs := slices.DeleteFunc(slices.Clone(prepared), func(p program) bool { return !b.runs(p) })
		for _, s.order = range orders {
			if len(programs) == 0 || ctx.Err() != nil {
				break
			}
			if err := b.run(s, ctx, programs); err != nil {
				failures = append(failures, fmt.Errorf("%s, %d bytes: %w", b.name, len(s.order), err))
			}
		}
	}
	if o.chart != "" {
		failures = append(failures, os.WriteFile(o.chart, []byte(chart(*s.comparisons)), 0o644))
	}
	return errors.Join(append(failures, ctx.Err())...)
}

// session is what every benchmark of one command shares.
type session struct {
	*options
	order       order
	cores       cores
	dir         string
	comparisons *[]comparison
}

// messages is how many a run may take.
func (s session) messages() int { return min(s.count, backlogBytes/len(s.order)) }

// inFolder gives use a folder for one run, and frees the disk afterwards.
func (s session) inFolder(use func(dir string) error) error {
	dir, err := os.MkdirTemp(s.dir, "run-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	return use(dir)
}

// benchmark is anything that -run can choose.
type benchmark struct {
	name   string
	others []string // the programs that it runs besides Sidepost
	run    func(session, context.Context, []program) error
}

func (b benchmark) runs(p program) bool { return !p.isPeer() || slices.Contains(b.others, p.name) }

func allBenchmarks(source string) (all []benchmark) {
	for _, sc := range scenarios {
		others := map[string][]string{fromPubSub: sc.peers, fromJetStream: {"jetstream"}}[source]
		if source == fromPubSub || sc.shape.keys == 0 && !sc.shape.varied {
			all = append(all, benchmark{sc.name, others, sc.compare})
		}
	}
	return append(all,
		benchmark{"applications", allPeers, session.compareOnApplications},
		benchmark{"guarantees", nil, session.compareGuarantees},
		benchmark{"broker", []string{"jetstream", "emulator"}, session.compareBrokers},
		benchmark{"replica", []string{"jetstream"}, session.compareWithNATSClient},
		benchmark{"scale", []string{"jetstream"}, session.compareReplicas},
		benchmark{"latency", nil, session.latency},
		benchmark{"calls", nil, session.calls},
		benchmark{"growth", nil, session.growth},
		benchmark{"commands", nil, session.commands},
		benchmark{"idle", nil, session.idle},
		benchmark{"backlog", nil, session.crashWithBacklog})
}
