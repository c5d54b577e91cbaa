package pace

import (
	"cmp"
	"time"
)

// A review looks for refusals that come whatever the load, such as those of one
// broken instance among several, for which slowing down would never end. If
// refusals stay frequent while the rate falls, or go on for long, it ignores that
// many and some more. A real limit then soon shows itself, by refusing still more.
type review struct {
	runs, requests int           // runs of refusals, and all requests, since the last look
	bestGap        time.Duration // the least since the last look
	halfwayGap     time.Duration // halfway to the next, by when a real limit has been found
	looks          int           // since the last trial
	failedTrials   int
	tolerance      float64 // the credit that each request earns
	credit         float64 // a refusal costs 1
}

const (
	reviewRuns = 6
	// maxLooks at a limit on rate bring a trial whatever the signs, since refusals in strict turn give none.
	maxLooks = 4
	// usualShare is more runs of refusals for each request than probing causes.
	usualShare   = 0.07
	maxTolerance = 0.7
	maxCredit    = 12
)

func (v *review) start(running int) {
	v.requests++
	v.credit = min(v.credit+v.tolerance, maxCredit+v.tolerance*float64(running))
}

func (v *review) tolerates() bool {
	if v.credit >= 1 {
		v.credit--
		return true
	}
	if v.tolerance > 0 {
		*v = review{failedTrials: v.failedTrials + 1}
	}
	return false
}

// refused counts a run of refusals at the given gap, and reports whether a trial begins.
func (v *review) refused(gap time.Duration, byRate bool) (trial bool) {
	v.runs++
	if due := reviewRuns << min(v.failedTrials, 5); v.runs < due {
		if v.runs == due/2 {
			v.halfwayGap = gap
		}
		v.bestGap = min(cmp.Or(v.bestGap, gap), cmp.Or(gap, v.bestGap))
		return false
	}
	share := float64(v.runs) / float64(v.requests)
	v.runs, v.requests, v.looks = 0, 0, v.looks+1
	if (v.looks < maxLooks || !byRate) && (share < usualShare || gap <= v.halfwayGap*11/10) {
		v.bestGap = gap
		return false
	}
	v.tolerance, v.credit = min(3*share, maxTolerance), maxCredit/2
	return true
}
