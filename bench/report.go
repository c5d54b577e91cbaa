package main

import (
	"cmp"
	"fmt"
	"slices"
)

// A comparison is each program's medians at one job.
type comparison struct {
	name     string
	programs []program
	medians  []result
}

// report prints each program's medians, and its ratios to the peer that needs
// the least CPU for a message. It keeps for the chart those that have a peer.
func (s session) report(name string, count int, programs []program, runs [][]result) {
	c := comparison{fmt.Sprintf("%s, %d bytes", name, len(s.order)), programs, make([]result, len(programs))}
	baseline := 0
	for i, p := range programs {
		c.medians[i] = summarize(runs[i])
		if p.isPeer() && (!programs[baseline].isPeer() || c.medians[i].cpu < c.medians[baseline].cpu) {
			baseline = i
		}
	}
	if len(programs) > 1 {
		*s.comparisons = append(*s.comparisons, c)
	}
	fmt.Printf("\n%s: %d messages, median of %d; ratios to %s\n", c.name, count, s.runs, programs[baseline])
	fmt.Printf("%-16s %9s %11s %9s %11s %9s %7s %7s\n", "program", "msgs/s", "CPU µs/msg", "peak MiB", "duplicates", "per core", "rate", "memory")
	base := c.medians[baseline]
	for i, m := range c.medians {
		fmt.Printf("%-16s %9.0f %11.2f %9.1f %11d %8.2fx %6.2fx %6.2fx\n",
			programs[i], m.rate, m.cpu, m.peak, m.duplicates, base.cpu/m.cpu, m.rate/base.rate, m.peak/base.peak)
	}
}

func byCPU(a, b result) int { return cmp.Compare(a.cpu, b.cpu) }

// summarize returns the median of each measure, and all the duplicates.
func summarize(runs []result) result {
	var sum result
	var rates, cpus, peaks []float64
	for _, r := range runs {
		rates, cpus, peaks = append(rates, r.rate), append(cpus, r.cpu), append(peaks, r.peak)
		sum.duplicates += r.duplicates
	}
	sum.rate, sum.cpu, sum.peak = median(rates), median(cpus), median(peaks)
	return sum
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
