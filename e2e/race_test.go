//go:build race

package e2e

// withRace builds the binary with the detector too, which also overwrites recycled buffers.
const withRace = true
