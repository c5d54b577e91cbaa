//go:build unix

package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

const natsNodeConfig = `server_name: node-%d
listen: %q
jetstream {store_dir: %q}
cluster {name: soak, listen: %q, routes: ["nats://%s"]}`

// A member is a process of the cluster: a NATS server, or a replica.
type member struct {
	*process
	revive func()
}

// startNATSNodes runs servers as processes, so that they can be killed and frozen.
func startNATSNodes(t *testing.T, n int) (nodes []member, source string) {
	program := strings.TrimSpace(outputOf(t, exec.Command("go", "tool", "-n", "nats-server")))
	var urls, routes []string
	for range n {
		routes = append(routes, closedAddress(t))
	}
	for i := range n {
		address, p := closedAddress(t), &process{t: t}
		config := writeFile(t, "nats.conf", fmt.Sprintf(natsNodeConfig, i, address, t.TempDir(), routes[i], strings.Join(routes, `", "nats://`)))
		node := member{p, func() { p.launch(exec.CommandContext(t.Context(), program, "-c", config)) }}
		node.revive()
		nodes, urls = append(nodes, node), append(urls, "nats://"+address)
	}
	return nodes, "SIDEPOST_SOURCE=" + strings.Join(urls, ",")
}

// TestSoakOnJetStream publishes steadily while one of three servers and three replicas after another is killed or frozen.
func TestSoakOnJetStream(t *testing.T) {
	if !isSet("soak") {
		t.Skip("its faults last longer than the default soak; give -soak")
	}
	t.Parallel()
	apps, workers := []string{soakApp, soakUnordered + soakApp}, []string{soakWorker, soakUnordered + soakWorker}
	book, config := newLedger(t, append(apps, workers...)...), "subscriptions:\n- {name: dead, topic: dead}\n"
	for i, ordered := range []bool{true, false} {
		const declaration = "- {name: %s, topic: events, enableMessageOrdering: %t, deadLetterPolicy: {deadLetterTopic: dead}, pushConfig: {%s}}\n"
		config += fmt.Sprintf(declaration, apps[i], ordered, `pushEndpoint: "http://`+newSoakApp(t, book, apps[i])+`"`)
		config += fmt.Sprintf(declaration, workers[i], ordered, "")
	}
	members, source := startNATSNodes(t, 3)
	var clients []soakClient
	for range 3 {
		p := start(t, source, "SIDEPOST_CONFIG="+writeFile(t, "sidepost.yaml", config), "SIDEPOST_API_ADDRESS="+closedAddress(t))
		c := dialSoak(t, p.API, book)
		members, clients = append(members, member{p, func() { p.restart() }}), append(clients, c)
		background(t, c.worker(workers[0]), c.worker(workers[1]), c.collectDeadLetters)
	}
	stopLoad := background(t, publishThrough(clients...))

	random := rand.New(rand.NewPCG(*soakSeed, 3))
	kills, freezes := 0, 0
	for end := time.Now().Add(*soakLength); time.Now().Before(end); time.Sleep(2*time.Second + upTo(random, 3*time.Second)) {
		victim := members[random.IntN(len(members))]
		if random.IntN(2) == 0 {
			victim.kill()
			time.Sleep(upTo(random, 3*time.Second))
			victim.revive()
			kills++
		} else {
			victim.signal(syscall.SIGSTOP)
			time.Sleep(upTo(random, 15*time.Second)) // past every lease of a partition or a client
			victim.signal(syscall.SIGCONT)
			freezes++
		}
	}
	stopLoad()
	for deadline := time.Now().Add(3 * patience); !book.settled() && time.Now().Before(deadline); {
		time.Sleep(time.Second)
	}
	t.Logf("seed %d, %v: %d kills, %d freezes", *soakSeed, *soakLength, kills, freezes)
	book.audit()
}

func isSet(name string) (set bool) {
	flag.Visit(func(f *flag.Flag) { set = set || f.Name == name })
	return set
}
