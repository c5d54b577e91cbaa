package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"golang.org/x/sync/errgroup"

	"github.com/sidepost/sidepost/rules/resource"
)

// The endpoint is so slow that no core is the limit, and the replicas can share one.
const (
	scaleLatency     = 100 * time.Millisecond
	scaleConcurrency = 32 // of each replica
	scaleReplicas    = 4
	scaleKeys        = 4096
	scaleTarget      = 3.6

	scaleSettle = 4 * time.Second // for the replicas to even out their partitions
	scaleWindow = 3 * time.Second
	// scaleBacklog lasts four replicas 16 seconds.
	scaleBacklog = 5 * scaleKeys
)

// compareReplicas measures one replica against several on one JetStream server.
func (s session) compareReplicas(ctx context.Context, programs []program) error {
	if len(programs) != 2 {
		return errNeedsJetStream
	}
	if len(s.order) > backlogBytes/scaleBacklog {
		fmt.Printf("\nscale: skipped, as %d messages of %d bytes would pass 1 GiB\n", scaleBacklog, len(s.order))
		return nil
	}
	table := fmt.Sprintf("\nscale: an endpoint of %v, %d pushes at once per replica, median of %d\n%-10s %12s %12s %6s\n",
		scaleLatency, scaleConcurrency, s.runs, "", "1 replica/s", fmt.Sprint(scaleReplicas, " replicas/s"), "ratio")
	for _, keys := range []int{0, scaleKeys} {
		name := "unordered"
		if keys > 0 {
			name = fmt.Sprint(keys, " keys")
		}
		rates := map[int][]float64{}
		for round := range s.runs {
			for _, replicas := range []int{1, scaleReplicas} {
				rate, err := fleet{s, programs[0], programs[1], replicas, keys}.run(ctx)
				if err != nil {
					return err
				}
				log.Printf("scale, run %d, %s, %d replicas: %.0f msgs/s", round+1, name, replicas, rate)
				rates[replicas] = append(rates[replicas], rate)
			}
		}
		one, many := median(rates[1]), median(rates[scaleReplicas])
		table += fmt.Sprintf("%-10s %12.0f %12.0f %6.2f (target %.1f)\n", name, one, many, many/one, scaleTarget)
	}
	fmt.Print(table)
	return nil
}

// A fleet is replicas of one subscription, which is ordered if it has keys.
type fleet struct {
	session        session
	sidepost, nats program
	replicas, keys int
}

// run returns the messages delivered per second in steady state.
func (f fleet) run(ctx context.Context) (rate float64, err error) {
	app := &slowEndpoint{order: f.session.order, delivered: map[int]bool{}}
	server := httptest.NewServer(app)
	defer server.Close()
	err = f.session.inFolder(func(dir string) error {
		return natsBroker(f.nats).with(ctx, f.session.cores, dir, func(ctx context.Context, n node[natsClient]) error {
			replica := f.replica(n.client.js.Conn().ConnectedUrl(), server.URL)
			return f.withReplicas(ctx, replica, dir, f.replicas, func(ctx context.Context, c pubsubClient) (err error) {
				settled := time.Now().Add(scaleSettle)
				if err := f.publish(ctx, c); err != nil {
					return err
				}
				time.Sleep(time.Until(settled))
				rate, err = app.measure(f.backlog())
				return errors.Join(err, ctx.Err())
			})
		})
	})
	return rate, err
}

// backlog is in proportion to the replicas, and has every key.
func (f fleet) backlog() int { return scaleBacklog * f.replicas / scaleReplicas }

func (f fleet) replica(source, endpoint string) brokerProgram[pubsubClient] {
	return declaringBroker(f.sidepost, func(cmd *exec.Cmd) error {
		cmd.Env = append(cmd.Env,
			"SIDEPOST_SOURCE="+source,
			"SIDEPOST_PROJECT="+resource.Project(topic),
			"SIDEPOST_TOPIC="+topic,
			"SIDEPOST_PUSH_ENDPOINT="+endpoint,
			"SIDEPOST_PUSH_MAX_CONCURRENCY="+strconv.Itoa(scaleConcurrency),
			"SIDEPOST_ENABLE_MESSAGE_ORDERING="+strconv.FormatBool(f.keys > 0))
		return nil
	})
}

// withReplicas calls use with a client of the last of n running replicas.
func (f fleet) withReplicas(ctx context.Context, replica brokerProgram[pubsubClient], dir string, n int, use func(context.Context, pubsubClient) error) error {
	return replica.with(ctx, f.session.cores, dir, func(ctx context.Context, started node[pubsubClient]) error {
		if n == 1 {
			return use(ctx, started.client)
		}
		return f.withReplicas(ctx, replica, dir, n-1, use)
	})
}

// publish sends a request for each message, so that the keys take turns.
func (f fleet) publish(ctx context.Context, c pubsubClient) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4 * publishRequests)
	for n := range f.backlog() {
		m := &pubsubpb.PubsubMessage{Data: f.session.order.numbered(n), Attributes: orderAttributes}
		if f.keys > 0 {
			m.OrderingKey = fmt.Sprint("customer-", n%f.keys)
		}
		group.Go(func() error {
			_, err := pubsubpb.NewPublisherClient(c).Publish(ctx, &pubsubpb.PublishRequest{Topic: topic, Messages: []*pubsubpb.PubsubMessage{m}})
			return err
		})
	}
	return group.Wait()
}

// slowEndpoint counts each intact message once.
type slowEndpoint struct {
	order     order
	mu        sync.Mutex
	delivered map[int]bool
}

func (e *slowEndpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var push struct{ Message struct{ Data []byte } }
	err := json.NewDecoder(r.Body).Decode(&push)
	n, intact := e.order.numberOf(push.Message.Data)
	if err != nil || !intact {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	time.Sleep(scaleLatency)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.delivered[n] = true
}

func (e *slowEndpoint) count() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.delivered)
}

func (e *slowEndpoint) measure(backlog int) (float64, error) {
	before, start := e.count(), time.Now()
	time.Sleep(scaleWindow)
	after, elapsed := e.count(), time.Since(start)
	if after == before || after == backlog {
		return 0, fmt.Errorf("no steady state: deliveries went from %d to %d of %d", before, after, backlog)
	}
	return float64(after-before) / elapsed.Seconds(), nil
}
