package main

import (
	"context"
	"log"
	"os/exec"
)

// compareWithNATSClient publishes and drains through one replica, and then with NATS's own client.
// Both times the server has one core, and whatever is on the client's side shares the other.
func (s session) compareWithNATSClient(ctx context.Context, programs []program) error {
	if len(programs) != 2 {
		return errNeedsJetStream
	}
	count, publishes, drains := s.messages(), make([][]result, 2), make([][]result, 2)
	for round := range s.runs {
		through, err := s.tryReplica(ctx, programs[0], programs[1], count)
		if err != nil {
			return err
		}
		direct, err := tryBroker(ctx, s, natsBroker(programs[1]), count, true)
		if err != nil {
			return err
		}
		for i, r := range []brokerResult{through, direct} {
			log.Printf("replica, run %d, %s: %.0f published/s, %.0f drained/s", round+1, programs[i].name, r.publish.rate, r.drain.rate)
			publishes[i], drains[i] = append(publishes[i], r.publish), append(drains[i], r.drain)
		}
	}
	s.report("publish through a replica", count, programs, publishes)
	s.report("drain through a replica", count, programs, drains)
	return nil
}

func (s session) tryReplica(ctx context.Context, sidepost, nats program, count int) (r brokerResult, err error) {
	beside := s
	beside.cores.program = s.cores.harness
	err = s.inFolder(func(dir string) error {
		return natsBroker(nats).with(ctx, s.cores, dir, func(ctx context.Context, server node[natsClient]) (err error) {
			r, err = tryBroker(ctx, beside, embeddedBroker(sidepost).also(func(cmd *exec.Cmd) error {
				cmd.Env = append(cmd.Env, "SIDEPOST_SOURCE=nats://"+server.address)
				return nil
			}), count, true)
			return err
		})
	})
	return r, err
}
