package main

import (
	"context"
	"os/exec"
)

// compareGuarantees measures what exactly-once export costs, with at-least-once as its peer.
func (s session) compareGuarantees(ctx context.Context, programs []program) error {
	with := func(name, guarantee string) program {
		return program{name: name, path: programs[0].path, configure: func(cmd *exec.Cmd, j job) error {
			cmd.Env = append(cmd.Env, "SIDEPOST_EXPORT_GUARANTEE="+guarantee)
			return configureSidepost(cmd, j)
		}}
	}
	s.options = new(*s.options)
	s.source = fromEmbedded
	for _, sc := range scenarios {
		if sc.name != "bigquery" && sc.name != "storage-text" {
			continue
		}
		if err := sc.compare(s, ctx, []program{with("sidepost", "exactly-once"), with("repeating", "at-least-once")}); err != nil {
			return err
		}
	}
	return nil
}
