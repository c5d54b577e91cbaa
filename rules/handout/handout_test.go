package handout

import (
	"strings"
	"testing"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/transform"
)

func TestAttributesCountTowardsAFullResponse(t *testing.T) {
	sieve := Sieve{Chain: new(transform.Chain)}
	m := message.Message{Attributes: message.Attributes{{Key: "k", Value: strings.Repeat("x", ResponseBytes)}}}
	for i, want := range []Verdict{Send, Back} {
		if got, err := sieve.Pass(&m, ""); got != want || err != nil {
			t.Errorf("message %d: got %v, %v; want %v", i, got, err, want)
		}
	}
}
