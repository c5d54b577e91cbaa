package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestProgressMakesWayForIDs(t *testing.T) {
	var screen strings.Builder
	printer := &idPrinter{out: &screen, progress: &progress{screen: &screen}}
	fmt.Fprint(printer, "a\nb\n")
	fmt.Fprint(printer, "c\n")
	if want := "a\nb\n\r2 published\r           \rc\n\r3 published"; screen.String() != want {
		t.Errorf("got %q, want %q", &screen, want)
	}
}
