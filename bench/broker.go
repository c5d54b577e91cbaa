package main

import (
	"context"
	"fmt"
	"log"
)

const (
	publishRequests  = 16 // in flight
	publishBatch     = 100
	drainOutstanding = 5000
	// emulatorBytes bounds what the emulator is sent, as it keeps all in memory.
	emulatorBytes = 200 << 20
)

type brokerResult struct {
	publish, drain result
	ready          float64 // milliseconds
}

// compareBrokers publishes to each broker and then drains it.
func (s session) compareBrokers(ctx context.Context, programs []program) error {
	publishes, drains := make([][]result, len(programs)), make([][]result, len(programs))
	starts := make([][]float64, len(programs))
	count := s.messages()
	emulatorCount := min(count, emulatorBytes/len(s.order))
	for round := range s.runs {
		for i, p := range programs {
			var r brokerResult
			var err error
			switch p.name {
			case "jetstream":
				r, err = tryBroker(ctx, s, natsBroker(p), count, true)
			case "emulator":
				r, err = tryBroker(ctx, s, emulatorBroker(p), emulatorCount, false)
			default:
				r, err = tryBroker(ctx, s, embeddedBroker(p), count, true)
			}
			if err != nil {
				return err
			}
			log.Printf("broker, run %d, %s: ready in %.0f ms, %.0f published/s, %.0f drained/s", round+1, p.name, r.ready, r.publish.rate, r.drain.rate)
			publishes[i], drains[i], starts[i] = append(publishes[i], r.publish), append(drains[i], r.drain), append(starts[i], r.ready)
		}
	}

	s.report("broker publish", count, programs, publishes)
	drained := programs
	if last := len(programs) - 1; programs[last].name == "emulator" {
		fmt.Printf("The emulator was sent %d messages.\n", emulatorCount)
		drained = programs[:last]
	}
	if len(drained) > 0 {
		s.report("broker drain", count, drained, drains)
	}
	fmt.Printf("\nbroker start: from exec to the first answer, median of %d\n", s.runs)
	for i, p := range programs {
		fmt.Printf("%-10s %9.0f ms\n", p.name, median(starts[i]))
	}
	return nil
}

func tryBroker[C brokerClient](ctx context.Context, s session, p brokerProgram[C], count int, drain bool) (r brokerResult, err error) {
	err = s.inFolder(func(dir string) error {
		return p.with(ctx, s.cores, dir, func(ctx context.Context, n node[C]) (err error) {
			r.ready = milliseconds(n.ready)
			r.publish, err = n.fill(ctx, s.order, count)
			if err != nil || !drain {
				return err
			}
			l := newLedger(s.order, count)
			r.drain, err = n.measure(count, func() error { return drainChecked(ctx, n.client, l) })
			r.drain.duplicates = l.duplicates.Load()
			return err
		})
	})
	return r, err
}

// fill creates the subscription, and measures publishing count messages to it.
func (n node[C]) fill(ctx context.Context, o order, count int) (result, error) {
	if err := n.client.create(ctx); err != nil {
		return result{}, err
	}
	return n.measure(count, func() error { return n.client.publish(ctx, o, count) })
}
