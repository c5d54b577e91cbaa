package capability

import (
	"os"
	"strings"
	"testing"
)

func TestTheManualShowsTheTable(t *testing.T) {
	table := "| | `embedded` | `nats://…` | `pubsub` |\n|---|---|---|---|\n"
	for _, feature := range All {
		table += "| " + feature.Name + " |"
		for _, source := range []Source{Embedded, JetStream, PubSub} {
			if source.Has(feature) {
				table += " Yes"
			}
			table += " |"
		}
		table += "\n"
	}
	manual, err := os.ReadFile("../../docs/scaling.md")
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(manual), "\n\n"+table+"\n") {
		t.Errorf("docs/scaling.md needs this table:\n%s", table)
	}
}
