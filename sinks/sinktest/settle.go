package sinktest

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/sidepost/sidepost/proxy"
)

// settle checks a sink that is a [proxy.Settler]. Every batch has the same
// content, so that only its name tells one from another.
func (s Suite) settle(t *testing.T) {
	sink, arrived := s.Working(t)
	settler, ok := sink.(proxy.Settler)
	if !ok {
		t.Skip("its batches have no names")
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	const size = 2
	fill := func(b proxy.Batch) error { return errors.Join(b.Add(Message(1)), b.Add(Message(2))) }
	send := func(commit bool) []byte {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		b, err := sink.Open(ctx)
		must(err)
		must(fill(b))
		name, release, err := b.(proxy.NamedBatch).Name()
		must(err)
		defer release()
		if commit {
			must(b.Commit())
		}
		return name
	}
	// settle does so twice, as after a crash in the recovery, and returns how many messages are there.
	settle := func(name []byte) int {
		first, err := settler.Settle(t.Context(), name, fill)
		must(err)
		second, err := settler.Settle(t.Context(), name, fill)
		must(err)
		if first != second {
			t.Errorf("%s was settled as %d messages, then as %d", name, first, second)
		}
		return min(first, size)
	}

	committed, abandoned, later := send(true), send(false), send(true)
	if slices.Equal(committed, abandoned) || slices.Equal(abandoned, later) {
		t.Fatalf("two batches are named %s", abandoned)
	}
	unsent := settle(abandoned)
	if got := settle(committed); got != size {
		t.Errorf("a committed batch was settled as %d messages", got)
	}
	if got, want := len(arrived()), 2*size+unsent; got != want {
		t.Errorf("the destination has %d messages, want %d", got, want)
	}
}
