//go:build race

package recycle

// spoil overwrites memory that is given back, so that under the race detector
// every test would notice a later use.
func spoil(b []byte) { clear(b) }
