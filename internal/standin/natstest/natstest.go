// Package natstest runs real NATS JetStream servers inside a test, on loopback.
package natstest

import (
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	loopback = "127.0.0.1"
	// patience bounds every wait. Only a failing test uses it up.
	patience = 30 * time.Second
	// maxPayload has room for Pub/Sub's largest message.
	maxPayload = 11 << 20
)

// A Cluster is one or more servers that run until the test ends.
type Cluster struct {
	tb      testing.TB
	servers []*server.Server
	urls    []string
}

// Start returns a cluster that is ready to create streams. Each adjust
// function may change every node's options, say to require a password.
func Start(tb testing.TB, nodes int, adjust ...func(*server.Options)) *Cluster {
	tb.Helper()
	c := &Cluster{tb: tb}
	// A clustered node must be given a route, so the first one's leads nowhere.
	// The others join it and hear of each other.
	seed := &url.URL{Scheme: "nats", Host: net.JoinHostPort(loopback, "0")}
	for i := range nodes {
		options := &server.Options{
			ServerName: fmt.Sprint("node-", i), Host: loopback, Port: server.RANDOM_PORT,
			JetStream: true, StoreDir: tb.TempDir(), MaxPayload: maxPayload, NoLog: true, NoSigs: true,
			AuthTimeout: patience.Seconds(), TLSTimeout: patience.Seconds(),
			// Streams reserve their limit, which must not depend on this disk's size.
			JetStreamMaxStore: 1 << 50, JetStreamMaxMemory: 1 << 30,
		}
		if nodes > 1 {
			options.Cluster = server.ClusterOpts{Name: "test", Host: loopback, Port: server.RANDOM_PORT}
			options.Routes = []*url.URL{seed}
		}
		for _, change := range adjust {
			change(options)
		}
		s := c.add(options)
		if nodes > 1 && i == 0 {
			seed = &url.URL{Scheme: "nats", Host: s.ClusterAddr().String()}
		}
	}
	if nodes > 1 {
		c.await("a leader that knows every node", func(s *server.Server) bool {
			return s.JetStreamIsLeader() && len(s.JetStreamClusterPeers()) == nodes
		})
	}
	return c
}

func (c *Cluster) add(options *server.Options) *server.Server {
	c.tb.Helper()
	s, err := server.NewServer(options)
	if err != nil {
		c.tb.Fatal(err)
	}
	c.tb.Cleanup(func() { shutdown(s) })
	s.Start()
	if !s.ReadyForConnections(patience) {
		c.tb.Fatalf("%s did not start", s.Name())
	}
	c.servers, c.urls = append(c.servers, s), append(c.urls, "nats://"+s.Addr().String())
	return s
}

// LimitAccount sets the limits of the account that clients use.
func (c *Cluster) LimitAccount(limits server.JetStreamAccountLimits) {
	c.tb.Helper()
	for _, s := range c.servers {
		if err := s.GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": limits}); err != nil {
			c.tb.Fatal(err)
		}
	}
}

// URL lists every node's address, separated by commas.
func (c *Cluster) URL() string { return strings.Join(c.urls, ",") }

// Connect returns a client that is closed when the test ends.
func (c *Cluster) Connect(options ...nats.Option) jetstream.JetStream {
	c.tb.Helper()
	conn, err := nats.Connect(c.URL(), options...)
	if err != nil {
		c.tb.Fatal(err)
	}
	c.tb.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	if err != nil {
		c.tb.Fatal(err)
	}
	return js
}

// StreamLeader returns the node that leads a stream, once one does.
func (c *Cluster) StreamLeader(stream string) *server.Server {
	c.tb.Helper()
	return c.await("a leader of stream "+stream, func(s *server.Server) bool {
		return s.JetStreamIsStreamLeader(server.DEFAULT_GLOBAL_ACCOUNT, stream)
	})
}

// ShutdownStreamLeader stops, for good, the node that leads a stream.
func (c *Cluster) ShutdownStreamLeader(stream string) {
	c.tb.Helper()
	shutdown(c.StreamLeader(stream))
}

// Shutdown stops every node for good.
func (c *Cluster) Shutdown() {
	for _, s := range c.servers {
		shutdown(s)
	}
}

// await returns the first running node that matches.
func (c *Cluster) await(what string, matches func(*server.Server) bool) *server.Server {
	c.tb.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if i := slices.IndexFunc(c.servers, func(s *server.Server) bool { return s.Running() && matches(s) }); i >= 0 {
			return c.servers[i]
		}
	}
	c.tb.Fatalf("gave up waiting for %s", what)
	return nil
}

func shutdown(s *server.Server) {
	s.Shutdown()
	s.WaitForShutdown()
}
