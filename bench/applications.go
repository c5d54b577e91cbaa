package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"golang.org/x/sync/errgroup"

	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/sidecar"
)

// Every program pulls from the same kind of subscription, which dead-letters after five attempts.
const upstreamSettings = `
subscriptions:
  - {name: %s, topic: orders, deadLetterPolicy: {deadLetterTopic: dead}}
  - {name: dead, topic: dead, pushConfig: {pushEndpoint: "http://%s/dead"}}
`

// compareOnApplications has each program push to every application, on the same settings.
func (s session) compareOnApplications(ctx context.Context, programs []program) error {
	results := make([][][]harm, len(applications)) // by application, program and run
	for a := range results {
		results[a] = make([][]harm, len(programs))
	}
	for round := range s.runs {
		for i, p := range programs {
			// The applications mostly sleep, so they can share the cores.
			var running errgroup.Group
			for a, app := range applications {
				running.Go(func() error {
					return s.inFolder(func(dir string) error {
						h, err := s.pushToApplication(ctx, p, app, dir, round)
						results[a][i] = append(results[a][i], h)
						return err
					})
				})
			}
			if err := running.Wait(); err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
			log.Printf("applications, run %d, %s: done", round+1, p.name)
		}
	}
	s.reportHarm(programs, results)
	return nil
}

func (s session) pushToApplication(ctx context.Context, p program, app application, dir string, seed int) (_ harm, err error) {
	server := httptest.NewUnstartedServer(nil)
	defer server.Close()
	upstream, err := s.startUpstream(ctx, dir, server.Listener.Addr().String(), app.backlog)
	if err != nil {
		return harm{}, err
	}
	defer func() { err = errors.Join(err, upstream.Stop()) }()
	running := app.start(s.order, seed)
	server.Config.Handler = running
	server.Start()

	ctx, cancel := context.WithTimeout(ctx, runLength)
	defer cancel()
	cmd, done := p.command(ctx, dir)
	defer done()
	var output head
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.Env = append(cmd.Env, "SIDEPOST_SOURCE=pubsub", "PUBSUB_EMULATOR_HOST="+upstream.APIAddress())
	if err := p.configure(cmd, pushTo(server.URL)); err != nil {
		return harm{}, err
	}
	if err := s.cores.start(cmd); err != nil {
		return harm{}, err
	}
	if err := cmd.Wait(); !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return harm{}, fmt.Errorf("%s: the program stopped early: %w\n%s", app.name, err, output)
	}
	return running.result(), nil
}

// startUpstream runs a broker in this process, and publishes the backlog.
func (s session) startUpstream(ctx context.Context, dir, appAddress string, backlog int) (*sidecar.Sidecar, error) {
	settings := filepath.Join(dir, "upstream.yaml")
	if err := os.WriteFile(settings, fmt.Appendf(nil, upstreamSettings, subscription, appAddress), 0o600); err != nil {
		return nil, err
	}
	upstream, err := sidecar.Start(ctx, sidecar.Options{Log: slog.New(slog.DiscardHandler), Environ: []string{
		"SIDEPOST_CONFIG=" + settings, "SIDEPOST_DATA_DIR=" + filepath.Join(dir, "upstream"), "SIDEPOST_PROJECT=" + resource.Project(subscription),
		"SIDEPOST_API_ADDRESS=" + anyPort, "SIDEPOST_HEALTH_ADDRESS=" + anyPort, "SIDEPOST_ADMIN_ADDRESS=" + anyPort,
	}})
	if err != nil {
		return nil, err
	}
	messages := make([]*pubsubpb.PubsubMessage, min(backlog, s.messages()))
	for n := range messages {
		messages[n] = &pubsubpb.PubsubMessage{Data: s.order.numbered(n), Attributes: orderAttributes}
	}
	for batch := range slices.Chunk(messages, min(max(maxResponseBytes/len(s.order), 1), maxResponseMessages)) {
		if _, err := upstream.Publish(ctx, "orders", batch...); err != nil {
			return nil, errors.Join(err, upstream.Stop())
		}
	}
	return upstream, nil
}

func (s session) reportHarm(programs []program, results [][][]harm) {
	fmt.Printf("\napplications, %d bytes: median of %d runs of %v; capacity, refusals and queueing from %v on\n", len(s.order), s.runs, runLength, steadyFrom)
	fmt.Printf("%-38s %-10s %9s %8s %13s %8s %13s\n", "application", "program", "capacity", "repeats", "dead letters", "refused", "p90 queueing")
	for a, app := range applications {
		for i, p := range programs {
			of := func(field func(harm) float64) float64 {
				var values []float64
				for _, h := range results[a][i] {
					values = append(values, field(h))
				}
				return median(values)
			}
			fmt.Printf("%-38s %-10s %8.0f%% %8.0f %13.0f %7.0f%% %13v\n", app.name, p.name,
				100*of(func(h harm) float64 { return h.used }),
				of(func(h harm) float64 { return h.repeats }),
				of(func(h harm) float64 { return h.deadLetters }),
				100*of(func(h harm) float64 { return h.refused }),
				time.Duration(of(func(h harm) float64 { return h.queueing })*float64(time.Second)).Round(time.Millisecond))
		}
	}
}
