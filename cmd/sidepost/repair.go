package main

import (
	"fmt"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/internal/terminal"
)

type repairCommand struct{}

func (repairCommand) Help() string {
	return `Stop the sidecar first. It verifies the whole data folder, saves every readable message, and lists the IDs of those it cannot save. The originals of the files it changes are kept in the folder "damaged". It changes nothing in a healthy folder, and is safe to interrupt and repeat.

Example:

	SIDEPOST_DATA_DIR=/data sidepost repair`
}

func (repairCommand) Run() error {
	cfg, err := loadSettings()
	if err != nil {
		return err
	}
	outcome := "is healthy; nothing was changed"
	err = broker.Repair(cfg.DataDir, cfg.Project, func(line string) {
		outcome = "is repaired"
		fmt.Println(terminal.Line(line))
	})
	if err != nil {
		return err
	}
	_, err = fmt.Println(terminal.Line(cfg.DataDir), outcome)
	return err
}
