package e2e

import (
	"io/fs"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

const diskBytes = "disk_bytes"

// gauges are what must stay flat, each with the growth that is only noise.
var gauges = []struct {
	name  string
	noise float64
}{
	{"process_resident_memory_bytes", 16 << 20},
	{"go_memstats_heap_alloc_bytes", 8 << 20},
	{"go_goroutines", 40},
	{"process_open_fds", 30},
	{diskBytes, 2 * soakSegmentBytes},
}

// A longLife holds the samples of each gauge over one run of the process.
type longLife map[string][]float64

const samplesPerQuarter = 10

// watch samples the running process for d.
func (p *process) watch(d time.Duration) longLife {
	life := longLife{}
	for range 4 * samplesPerQuarter {
		time.Sleep(d / (4 * samplesPerQuarter))
		_, text := ask(p.t, http.DefaultClient, http.MethodGet, "http://"+p.Health+"/metrics")
		for line := range strings.Lines(text) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			if v, err := strconv.ParseFloat(value, 64); err == nil {
				life[name] = append(life[name], v)
			}
		}
		life[diskBytes] = append(life[diskBytes], float64(folderBytes(p.dir)))
	}
	return life
}

func folderBytes(dir string) (total int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil { // a segment may go meanwhile
			total += info.Size()
		}
		return nil
	})
	return total
}

// median is that of a gauge in one quarter of the life, counted from 0.
func (l longLife) median(name string, quarter int) float64 {
	return slices.Sorted(slices.Values(l[name][quarter*samplesPerQuarter:][:samplesPerQuarter]))[samplesPerQuarter/2]
}

// wantFlat compares the end of each life with the first one after its warm-up,
// which shows growth both within a life and from one to the next.
func wantFlat(t *testing.T, lives []longLife) {
	for _, g := range gauges {
		if len(lives[0][g.name]) == 0 {
			t.Logf("%s: not reported on this system", g.name)
			continue
		}
		early := lives[0].median(g.name, 1)
		for i, life := range lives {
			late := life.median(g.name, 3)
			t.Logf("%s in long life %d: %.0f early, %.0f late, %.0f at most", g.name, i+1, life.median(g.name, 1), late, slices.Max(life[g.name]))
			// A shorter soak is all warm-up.
			if *soakLength >= time.Minute && late > early+g.noise {
				t.Errorf("%s grew from %.0f to %.0f by the end of long life %d", g.name, early, late, i+1)
			}
		}
	}
}
