package jetstream

import (
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/sidepost/sidepost/internal/standin/natstest"
)

func TestOldServersAreRefused(t *testing.T) {
	for version, ok := range map[string]bool{"2.9.25": false, "2.12.4": false, "2.14.0-RC.1": true, "3.0.0": true} {
		if err := checkVersion(version); (err == nil) != ok {
			t.Errorf("%s: %v", version, err)
		}
	}
}

// A port that a mesh or a container runtime forwards accepts connections before the server is up.
func TestStartWaitsForAServerBehindAProxy(t *testing.T) {
	for name, turnAway := range map[string]func(*net.TCPConn){
		"closed": func(*net.TCPConn) {},
		"reset":  func(conn *net.TCPConn) { _ = conn.SetLinger(0) },
		"silent": func(conn *net.TCPConn) { _, _ = io.Copy(io.Discard, conn) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address := proxyTo(t, strings.TrimPrefix(natstest.Start(t, 1).URL(), "nats://"), turnAway)
			b, err := Connect(t.Context(), Options{URLs: []string{"nats://" + address}})
			if err != nil {
				t.Fatal(err)
			}
			_ = b.Close()
		})
	}
}

// proxyTo returns an address that gives its first connection to turnAway, and forwards the later ones.
func proxyTo(t *testing.T, target string, turnAway func(*net.TCPConn)) string {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	var copying sync.WaitGroup
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	copying.Go(func() {
		for first := true; ; first = false {
			client, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			if first {
				turnAway(client)
			} else if upstream, err := net.Dial("tcp", target); err == nil {
				copying.Go(func() { pipe(upstream, client) })
				pipe(client, upstream)
			}
			_ = client.Close()
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		copying.Wait()
	})
	return listener.Addr().String()
}
