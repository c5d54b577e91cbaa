package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// cores are the harness's core and that of the program under test.
type cores struct{ harness, program unix.CPUSet }

// pinHarness moves this process to the first core it may use, and keeps the
// last for programs. Run it under taskset to choose them.
func pinHarness() (cores, error) {
	var c cores
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return c, err
	}
	var usable []int
	for cpu := 0; len(usable) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			usable = append(usable, cpu)
		}
	}
	if len(usable) < 2 {
		return c, errors.New("two cores are needed: one for the harness and one for the program under test")
	}
	c.harness.Set(usable[0])
	c.program.Set(usable[len(usable)-1])

	runtime.GOMAXPROCS(1)
	// Affinity belongs to a thread, and a new thread inherits its creator's.
	threads, err := os.ReadDir("/proc/self/task")
	if err != nil {
		return c, err
	}
	for _, thread := range threads {
		id, err := strconv.Atoi(thread.Name())
		if err == nil {
			err = unix.SchedSetaffinity(id, &c.harness)
		}
		if err != nil {
			return c, fmt.Errorf("pin the harness: %w", err)
		}
	}
	return c, nil
}

// start starts cmd on the program's core. The child inherits that from the
// thread that forks it, so its runtime sees one core from the beginning.
func (c cores) start(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.SchedSetaffinity(0, &c.program); err != nil {
		return fmt.Errorf("pin the program: %w", err)
	}
	return errors.Join(cmd.Start(), unix.SchedSetaffinity(0, &c.harness))
}

// cpuTime returns the user and system time that a live process has used.
func cpuTime(pid int) (time.Duration, error) {
	clock := int32(^pid<<3 | 2) // what clock_getcpuclockid(3) returns
	var used unix.Timespec
	err := unix.ClockGettime(clock, &used)
	return time.Duration(used.Nano()), err
}

// peakMemory returns a live process's peak resident bytes. The figure that
// wait gives will not do: it starts from the harness's own.
func peakMemory(pid int) (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib int64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0, fmt.Errorf("read the peak memory: %w", err)
	}
	return kib << 10, nil
}
