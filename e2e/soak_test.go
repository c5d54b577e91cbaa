package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"
)

var (
	soakLength = flag.Duration("soak", 4*time.Second, "how long a soak publishes")
	soakSeed   = flag.Uint64("soak-seed", 1, "the seed of a soak's faults")
)

// The subscriptions of the soak.
const (
	soakApp    = "app"
	soakTable  = "table"
	soakFiles  = "files"
	soakWorker = "worker"
	// soakUnordered begins the name of one that has no ordering.
	soakUnordered = "unordered-"
)

const soakConfig = `subscriptions:
- name: app
  topic: events
  enableMessageOrdering: true
  pushConfig: {pushEndpoint: "http://%s/push"}
  deadLetterPolicy: {deadLetterTopic: dead}
- name: table
  topic: events
  enableMessageOrdering: true
  bigqueryConfig: {table: ` + tableName + `, useTableSchema: true, dropUnknownFields: true}
  delivery: {exportGuarantee: exactly-once}
  deadLetterPolicy: {deadLetterTopic: dead}
- name: files
  topic: events
  enableMessageOrdering: true
  cloudStorageConfig: {bucket: ` + bucketName + `}
  deadLetterPolicy: {deadLetterTopic: dead}
  delivery: {maxOutstandingMessages: 200}
- name: worker
  topic: events
  enableMessageOrdering: true
  deadLetterPolicy: {deadLetterTopic: dead}
- {name: dead, topic: dead}`

// soakSegmentBytes is the step in which the data folder shrinks: an eighth of its cap.
const soakSegmentBytes = 2 << 20

// TestSoak publishes steadily while the sidecar is killed and its connections
// fail. Half of the time goes to short lives, and half to three long ones, at
// the start, middle and end, in which a leak would show.
func TestSoak(t *testing.T) {
	t.Parallel()
	book := newLedger(t, soakApp, soakTable, soakFiles, soakWorker)
	files, rows := newSoakBucket(t, book), newSoakTable(t, book)
	apiAddress := closedAddress(t)
	toAPI, toApp := newRelay(t, apiAddress), newRelay(t, newSoakApp(t, book, soakApp))
	toTable, toBucket := newRelay(t, rows.Address()), newRelay(t, files.Address())
	p := start(t,
		"SIDEPOST_CONFIG="+writeFile(t, "sidepost.yaml", fmt.Sprintf(soakConfig, toApp.address)),
		"SIDEPOST_API_ADDRESS="+apiAddress,
		fmt.Sprint("SIDEPOST_MAX_DISK_BYTES=", 8*soakSegmentBytes),
		"SIDEPOST_BIGQUERY_EMULATOR_HOST="+toTable.address,
		"STORAGE_EMULATOR_HOST="+toBucket.address)

	api := dialSoak(t, toAPI.address, book)
	background(t, api.worker(soakWorker), api.collectDeadLetters)
	faults := []fault{rows.outage, rows.lostReplies, files.outage, files.lostReplies}
	for _, r := range []*relay{toAPI, toApp, toTable, toBucket} {
		faults = append(faults, r.outage, r.slowness, r.reset)
	}
	injected := 0
	stopLoad := background(t, publishThrough(api), func(ctx context.Context) {
		random := rand.New(rand.NewPCG(*soakSeed, 1))
		for ; pause(ctx, upTo(random, time.Second)); injected++ {
			end := faults[random.IntN(len(faults))]()
			pause(ctx, upTo(random, time.Second))
			end()
		}
	})

	random := rand.New(rand.NewPCG(*soakSeed, 2))
	kills, stops := 0, 0
	endLife := func() {
		if random.IntN(5) == 0 {
			p.stop()
			stops++
		} else {
			p.kill()
			kills++
		}
		p.restart()
	}
	lives := []longLife{p.watch(*soakLength / 6)}
	for range 2 {
		for end := time.Now().Add(*soakLength / 4); time.Now().Before(end); {
			endLife()
			time.Sleep(upTo(random, min(3*time.Second, *soakLength/8)))
		}
		endLife()
		lives = append(lives, p.watch(*soakLength/6))
	}
	stopLoad()

	// A stop finalizes the open file, and ends the leases of lost replies.
	for deadline := time.Now().Add(2 * patience); !book.settled() && time.Now().Before(deadline); {
		time.Sleep(time.Second)
		p.stop()
		rows.collect()
		p.restart()
	}
	t.Logf("seed %d, %v: %d kills, %d SIGTERMs, %d other faults", *soakSeed, *soakLength, kills, stops, injected)
	book.audit(soakApp, soakWorker)
	wantFlat(t, lives)
}

// A fault begins when it is called, and lasts until end is.
type fault func() (end func())

// background runs jobs until stop is called or the test ends.
func background(t *testing.T, jobs ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for _, job := range jobs {
		running.Go(func() { job(ctx) })
	}
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// pause waits for d, and reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func upTo(random *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(d)))
}
