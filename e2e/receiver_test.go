package e2e

import (
	"os"
	"testing"
)

func TestNodeFunctionReceivesACloudEventAndVerifiesItsToken(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("testdata/node/node_modules"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("run npm ci in e2e/testdata/node")
	}
	p := start(t, "SIDEPOST_PUSH_CLOUDEVENTS=true")
	node := tool(t, "node", "PUBSUB_EMULATOR_HOST="+p.API, "METADATA_SERVER_DETECTION=none")
	wantText(t, node("testdata/node/receiver.js", "http://"+p.Health), "passed")
}
