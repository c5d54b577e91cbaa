// Command bench compares Sidepost with its peers at draining a backlog from a
// neutral Pub/Sub server into a destination that does almost nothing, and as a
// broker: publish and drain, idle cost, and a crash with a long backlog.
// It also compares one replica with four on NATS JetStream.
//
//	go run ./bench [-run push] [-size 100,1024,65536,5000000] [-bento PATH]
//	go run ./bench -run backlog [-backlog 10000000]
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
const backlogBytes = 200 << 20

type options struct {
	scenarios, programs  regexp.Regexp
	size, count, runs    int
	backlog, backlogSize int
	sizes, source        string
	bento, emulator      string
}

func main() {
	var o options
	everything := regexp.MustCompile("")
	flag.TextVar(&o.scenarios, "run", everything, "run only the scenarios that match `regexp`: push, push-{tls,unwrapped,ordered-1,ordered-10000,filtered,transformed,poison,slow}, bigquery, bigquery-{data,avro,proto}, storage-text, storage-avro, broker, scale, idle, and, only if asked for, backlog")
	flag.TextVar(&o.programs, "programs", everything, "measure only the programs that match `regexp`: sidepost, forwarder, bento, jetstream, emulator")
	flag.StringVar(&o.sizes, "size", "1024", "`bytes` in a message's payload, or a list such as 100,1024,65536,5000000")
	flag.IntVar(&o.count, "count", 200_000, "`messages` in the backlog at most; fewer if they pass 200 MiB or the scenario is slow")
	flag.IntVar(&o.runs, "runs", 3, "`times` to run each program; the median is reported")
	flag.StringVar(&o.bento, "bento", "", "`path` of a Bento binary to measure as a peer")
	flag.StringVar(&o.emulator, "emulator", installedEmulator(), "`path` of Google's cloud-pubsub-emulator script to measure as a peer")
	flag.IntVar(&o.backlog, "backlog", 10_000_000, "`messages` to publish in the backlog scenario")
	flag.IntVar(&o.backlogSize, "backlog-size", 1024, "`bytes` in a payload of the backlog scenario")
	flag.StringVar(&o.source, "source", "pubsub", "`source` of the delivery scenarios: pubsub, or embedded, which has no peers")
	flag.Parse()
	log.SetFlags(0)
	if err := run(&o); err != nil {
		log.Fatal("bench: ", err)
	}
}

func run(o *options) error {
	if min(o.count, o.backlog) < 1 || max(o.count, o.backlog) > maxCount || o.runs < 1 {
		return fmt.Errorf("-count and -backlog must be from 1 to %d, and -runs at least 1", maxCount)
	}
	if o.source != "pubsub" && o.source != "embedded" {
		return errors.New("-source must be pubsub or embedded")
	}
	var orders []order
	for text := range strings.SplitSeq(o.sizes, ",") {
		size, err := strconv.Atoi(text)
		if err != nil {
			return fmt.Errorf("-size: %q is not a number of bytes", text)
		}
		payload, err := newOrder(size)
		if err != nil {
			return fmt.Errorf("-size: %w", err)
		}
		orders = append(orders, payload)
	}
	chosen := chooseBenchmarks(o)
	if len(chosen) == 0 {
		return errors.New("-run matches no scenario")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "sidepost-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	prepared, err := preparePrograms(ctx, o, chosen, dir)
	if err != nil {
		return err
	}
	cores, err := pinHarness()
	if err != nil {
		return err
	}

	// A failure spoils only its own table.
	var failures []error
	for _, b := range chosen {
		programs := slices.DeleteFunc(slices.Clone(prepared), func(p program) bool { return !b.measures(p) })
		for _, payload := range orders {
			if len(programs) == 0 || ctx.Err() != nil {
				break
			}
			sized := *o
			sized.size, sized.count = len(payload), min(o.count, backlogBytes/len(payload))
			if err := b.run(session{&sized, payload, cores, dir}, ctx, programs); err != nil {
				failures = append(failures, fmt.Errorf("%s, %d bytes: %w", b.name, sized.size, err))
			}
		}
	}
	return errors.Join(append(failures, ctx.Err())...)
}

// session is what every benchmark of one command shares.
type session struct {
	*options
	order order
	cores cores
	dir   string
}

func (s session) title(name string) string { return title(name, s.count, s.size, s.runs) }

func title(name string, count, size, runs int) string {
	return fmt.Sprintf("%s: %d messages of %d bytes, median of %d", name, count, size, runs)
}

// benchmark is anything that -run can choose.
type benchmark struct {
	name  string
	peers []string
	run   func(session, context.Context, []program) error
}

func (b benchmark) measures(p program) bool { return !p.isPeer() || slices.Contains(b.peers, p.name) }

func chooseBenchmarks(o *options) []benchmark {
	var all []benchmark
	for _, sc := range scenarios {
		if o.source == "embedded" {
			if !sc.embeddable() {
				continue
			}
			sc.peers = nil
		}
		all = append(all, benchmark{name: sc.name, peers: sc.peers, run: func(s session, ctx context.Context, programs []program) error {
			return s.compareDelivery(ctx, sc, programs)
		}})
	}
	all = append(all,
		benchmark{"broker", []string{"jetstream", "emulator"}, session.compareBrokers},
		benchmark{"scale", []string{"jetstream"}, session.compareReplicas},
		benchmark{"latency", nil, session.latency}, benchmark{"calls", nil, session.calls}, benchmark{"growth", nil, session.growth},
		benchmark{"idle", nil, session.idle})
	if o.scenarios.String() != "" { // it writes gigabytes, so only on request
		all = append(all, benchmark{"backlog", nil, session.crashWithBacklog})
	}
	return slices.DeleteFunc(all, func(b benchmark) bool { return !o.scenarios.MatchString(b.name) })
}

func (s session) compareDelivery(ctx context.Context, sc scenario, programs []program) error {
	count := sc.count(s.count, s.size)
	results := make([][]result, len(programs))
	// Programs take turns, so that a slow spell of the machine falls on all.
	for round := range s.runs {
		for i, p := range programs {
			r, err := trial{sc, p, s.order, count, s.cores, s.dir, s.source == "embedded"}.run(ctx)
			if err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
			log.Printf("%s, run %d, %s: %.0f msgs/s, %.2f µs/msg, %.0f MiB", sc.name, round+1, p.name, r.rate, r.cpu, r.peak)
			results[i] = append(results[i], r)
		}
	}
	return report(os.Stdout, title(sc.name+" from "+s.source, count, s.size, s.runs), programs, results)
}
