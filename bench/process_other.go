//go:build !linux

package main

import (
	"errors"
	"os/exec"
	"time"
)

var errNotLinux = errors.New("pinning processes to cores needs Linux")

type cores struct{}

func pinHarness() (cores, error) { return cores{}, errNotLinux }

func (cores) start(*exec.Cmd) error { return errNotLinux }

func cpuTime(int) (time.Duration, error) { return 0, errNotLinux }

func peakMemory(int) (int64, error) { return 0, errNotLinux }
