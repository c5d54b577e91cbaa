package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/deadletter"
)

// An operation is one command of an incident, and what it must print or do.
type operation struct {
	command string
	lines   bool // it prints a line for each message
	samples bool // it reads a sample of each
}

// In this order each finds what it needs: "orders" has a backlog, and "app" as many dead letters.
var operations = []operation{
	{command: "status"},
	{command: "pause orders"},
	{command: "resume orders"},
	{command: "peek orders --limit 20"},
	{command: "peek orders --json", lines: true},
	{command: "dead list app --dry-run"},
	{command: "dead list app --json", lines: true},
	{command: "backup archive.tar"},
	{command: "restore archive.tar"},
	{command: "redrive app"},
	{command: "purge orders --yes"},
	{command: "replay orders --since 1h"},
	{command: "schema /dev/stdin", samples: true},
}

// commands times the operator's commands on a usual backlog, and on ten times that.
func (s session) commands(ctx context.Context, programs []program) error {
	usual, times := s.usualCount(), map[int]figures{}
	for _, count := range slices.Repeat([]int{usual, 10 * usual}, s.runs) {
		if times[count] == nil {
			times[count] = figures{}
		}
		err := s.inFolder(func(dir string) error {
			return s.withRig(ctx, programs[0], dir, func(ctx context.Context, r rig) error { return r.operate(ctx, dir, count, times[count]) })
		})
		if err != nil {
			return err
		}
	}
	fmt.Printf("\ncommands, %d bytes: ms, median of %d\n%-29s %9d %9d %7s\n", len(s.order), s.runs, "messages", usual, 10*usual, "ratio")
	for _, o := range operations {
		a, b := median(times[usual][o.command]), median(times[10*usual][o.command])
		fmt.Printf("  %-27s %9.0f %9.0f %6.1fx\n", o.command, a, b, b/a)
	}
	return nil
}

func (r rig) operate(ctx context.Context, dir string, count int, f figures) error {
	var redriven atomic.Int64
	app := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { redriven.Add(1) }))
	defer app.Close()
	if err := r.stageIncident(ctx, app.URL, count); err != nil {
		return err
	}
	r.env = append(slices.Clone(r.env), "SIDEPOST_PROJECT=bench", "SIDEPOST_DATA_DIR="+filepath.Join(dir, "restored"))
	for _, o := range operations {
		var samples []byte
		if o.samples {
			samples = bytes.Repeat(append(r.order.numbered(0), '\n'), count)
		}
		start := time.Now()
		output, _, err := r.command(ctx, samples, strings.Fields(strings.Replace(o.command, "archive", filepath.Join(dir, "archive"), 1))...)
		if err != nil {
			return err
		}
		f.add(o.command, milliseconds(time.Since(start)))
		if lines := bytes.Count(output, []byte("\n")); o.lines && lines != count {
			return fmt.Errorf("%s printed %d lines for %d messages", o.command, lines, count)
		}
	}
	if redriven.Load() != int64(count) {
		return fmt.Errorf("%d of %d letters were redriven", redriven.Load(), count)
	}
	return r.drain(ctx, subscription, count)
}

// stageIncident publishes the dead letters itself, as spending their attempts would take minutes.
func (r rig) stageIncident(ctx context.Context, endpoint string, count int) error {
	const idle, dead = project + "/topics/idle", project + "/topics/dead"
	for _, name := range []string{idle, dead} {
		if _, err := pubsubpb.NewPublisherClient(r.client).CreateTopic(ctx, &pubsubpb.Topic{Name: name}); err != nil {
			return err
		}
	}
	err := r.createAll(ctx,
		&pubsubpb.Subscription{Name: subscription, Topic: topic, RetainAckedMessages: true, MessageRetentionDuration: durationpb.New(time.Hour)},
		&pubsubpb.Subscription{Name: project + "/subscriptions/letters", Topic: dead},
		&pubsubpb.Subscription{
			Name: project + "/subscriptions/app", Topic: idle,
			PushConfig: &pubsubpb.PushConfig{PushEndpoint: endpoint}, DeadLetterPolicy: &pubsubpb.DeadLetterPolicy{DeadLetterTopic: dead},
		})
	if err != nil {
		return err
	}
	if err := r.client.publish(ctx, r.order, count); err != nil {
		return err
	}
	return inBatches(ctx, count, batchOf(len(r.order)), publishRequests, func(ctx context.Context, first, size int) error {
		request := r.request(first, size, "")
		request.Topic = dead
		for i, m := range request.Messages {
			original := message.Message{ID: strconv.Itoa(first + i), PublishTime: time.Now(), Data: m.Data}
			m.Attributes = deadletter.Letter(&original, project+"/subscriptions/app", 5, deadletter.Cause{Reason: "the endpoint replied 500"}).Attributes.Map()
		}
		return r.publishGRPC(ctx, request)
	})
}
