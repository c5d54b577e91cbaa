package main

import "time"

// The limits of -limits. Google documents the first; the others are plausible values.
const (
	pubSubStreamRate       = 10e6 // bytes a second
	pubSubCallDelay        = 20 * time.Millisecond
	bigQueryConnectionRate = 10e6
	bigQueryAppendDelay    = 50 * time.Millisecond
	uploadRate             = 50e6
	storageRequestDelay    = 50 * time.Millisecond
)

// A run with limits lasts limitsWindow, on a backlog that no program can drain in that time.
const limitsWindow, limitsBytes = 10 * time.Second, 3 << 30

// tunedStreams is how many streams and connections a peer gets to make up for them.
const tunedStreams = 12

// limits makes a stand-in as slow as Google's service, if it is true.
type limits bool

func (on limits) delay(d time.Duration) {
	if on {
		time.Sleep(d)
	}
}

// A pipe carries bytes at a rate, or without limits at once.
type pipe struct {
	limits
	rate   float64
	freeAt time.Time
}

// carry returns once it has. It makes up for a sleep that ran over, but not for idleness.
func (p *pipe) carry(bytes int) {
	if earliest := time.Now().Add(-10 * time.Millisecond); p.freeAt.Before(earliest) {
		p.freeAt = earliest
	}
	p.freeAt = p.freeAt.Add(time.Duration(float64(bytes) / p.rate * float64(time.Second)))
	p.delay(time.Until(p.freeAt))
}

// Write carries what is written, and keeps none of it.
func (p *pipe) Write(b []byte) (int, error) {
	p.carry(len(b))
	return len(b), nil
}
