package meter

import (
	"testing"
	"time"
)

func TestRateCoversTheLastWholeSeconds(t *testing.T) {
	var r Rate
	at := func(second int64) time.Time { return time.Unix(1000+second, 0) }
	for second := range int64(20) {
		r.Add(10, at(second))
	}
	for second, want := range map[int64]float64{19: 10, 20: 10, 22: 6, 25: 0} {
		if got := r.PerSecond(at(second)); got != want {
			t.Errorf("at %d s the rate is %v, want %v", second, got, want)
		}
	}
}
