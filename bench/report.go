package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// report prints each program's medians, and its ratios to the peer that needs
// the least CPU for a message.
func report(w io.Writer, title string, programs []program, runs [][]result) error {
	medians, baseline := make([]result, len(programs)), 0
	for i, p := range programs {
		medians[i] = summarize(runs[i])
		if p.isPeer() && (!programs[baseline].isPeer() || medians[i].cpu < medians[baseline].cpu) {
			baseline = i
		}
	}
	var table strings.Builder
	fmt.Fprintf(&table, "\n%s; ratios to %s\n", title, programs[baseline].name)
	fmt.Fprintf(&table, "%-10s %9s %11s %9s %11s %9s %7s %7s\n", "program", "msgs/s", "CPU µs/msg", "peak MiB", "duplicates", "per core", "rate", "memory")
	base := medians[baseline]
	for i, m := range medians {
		fmt.Fprintf(&table, "%-10s %9.0f %11.2f %9.1f %11d %8.2fx %6.2fx %6.2fx\n",
			programs[i].name, m.rate, m.cpu, m.peak, m.duplicates, base.cpu/m.cpu, m.rate/base.rate, m.peak/base.peak)
	}
	_, err := io.WriteString(w, table.String())
	return err
}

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
