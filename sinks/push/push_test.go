package push

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/sinktest"
)

const (
	ok        = "HTTP/1.1 200 OK\r\n"
	noContent = "HTTP/1.1 204 No Content\r\n\r\n"
)

func patient(o *Options) { o.Timeout = time.Hour }

func TestContract(t *testing.T) {
	sinktest.Suite{
		Working: func(t *testing.T) (proxy.Sink, func() []string) {
			url, requests := record(t)
			return newSink(t, url, unwrapped(false)), func() (bodies []string) {
				for len(requests) > 0 {
					bodies = append(bodies, (<-requests).body)
				}
				return bodies
			}
		},
		Stalled: func(t *testing.T) (proxy.Sink, <-chan struct{}) {
			reached := make(chan struct{})
			return newSink(t, listen(t, func(c net.Conn) {
				answer(c, "")
				close(reached)
			}), patient), reached
		},
		Dead: func(t *testing.T) proxy.Sink { return newSink(t, closedPort(t)) },
	}.Run(t)
}

func TestLargeBodiesArriveWhole(t *testing.T) {
	url, requests := record(t)
	wrapped, bare := newSink(t, url), newSink(t, url, unwrapped(false))
	for _, size := range []int{maxInline, pieceBytes - 1, pieceBytes, pieceBytes + 1, 3*pieceBytes + 2} {
		m := sinktest.Message(1)
		m.Data = make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(m.Data)

		wantAck(t, sinktest.Send(t.Context(), wrapped, m))
		var envelope struct{ Message struct{ Data []byte } }
		if err := json.Unmarshal([]byte((<-requests).body), &envelope); err != nil || !bytes.Equal(envelope.Message.Data, m.Data) {
			t.Errorf("%d bytes arrived changed in the envelope (%v)", size, err)
		}
		wantAck(t, sinktest.Send(t.Context(), bare, m))
		if (<-requests).body != string(m.Data) {
			t.Errorf("%d bytes arrived changed without it", size)
		}
	}
}

func TestStatusDecides(t *testing.T) {
	var status, requests atomic.Int64
	s := newSink(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if r.URL.Path != "/moved" {
			w.Header().Set("Location", "/moved")
			w.WriteHeader(int(status.Load()))
		}
	}).URL)
	classes := map[int]proxy.Class{
		102: proxy.ClassAck, 200: proxy.ClassAck, 201: proxy.ClassAck, 202: proxy.ClassAck, 204: proxy.ClassAck,
		203: proxy.ClassInvalid, 302: proxy.ClassInvalid, 304: proxy.ClassInvalid,
		403: proxy.Class4xx, 404: proxy.Class4xx, 503: proxy.Class5xx,
	}
	for code, class := range classes {
		status.Store(int64(code))
		if err := send(t, s); class == proxy.ClassAck {
			wantAck(t, err)
		} else {
			wantRefused(t, err, class, strconv.Itoa(code))
		}
	}
	if int(requests.Load()) != len(classes) {
		t.Errorf("got %d requests for %d pushes", requests.Load(), len(classes))
	}
}

func TestAckWithAnyFraming(t *testing.T) {
	for name, tc := range map[string]struct {
		reply  string
		reused bool
	}{
		"length":           {ok + "content-length: 2\r\n\r\nhi", true},
		"chunks":           {ok + "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nA: b\r\n\r\n", true},
		"interim replies":  {"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n" + noContent, true},
		"bare lines":       {"HTTP/1.1 204\n\n", true},
		"long header":      {ok + "Set-Cookie: " + strings.Repeat("x", 9000) + "\r\nContent-Length: 0\r\n\r\n", true},
		"1.0 kept alive":   {"HTTP/1.0 204 OK\r\nConnection: Keep-Alive\r\n\r\n", true},
		"1.0":              {"HTTP/1.0 204 OK\r\n\r\n", false},
		"close":            {ok + "Connection: x, close\r\nContent-Length: 0\r\n\r\n", false},
		"no length":        {ok + "\r\nhi", false},
		"bad length":       {ok + "Content-Length: two\r\n\r\n", false},
		"more than stated": {ok + "Content-Length: 0\r\n\r\nhi", false},
		"past the cap":     {ok + "Content-Length: 99999999999\r\n\r\n" + strings.Repeat("x", 2*maxReply), false},
		"stalled body":     {ok + "Content-Length: 2\r\n\r\nh", false},
		"only 102":         {"HTTP/1.1 102 Processing\r\n\r\n", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var conns atomic.Int64
			s := newSink(t, listen(t, func(c net.Conn) {
				if conns.Add(1) > 1 {
					answer(c, noContent)
				} else if answer(c, tc.reply) {
					answer(c, tc.reply)
				}
			}), patient)
			wantAck(t, send(t, s))
			wantAck(t, send(t, s))
			if reused := conns.Load() == 1; reused != tc.reused {
				t.Errorf("reused = %t, want %t", reused, tc.reused)
			}
		})
	}
}

func TestHandlerThatSent102IsLeftToFinish(t *testing.T) {
	acked, open := make(chan struct{}), make(chan bool)
	s := newSink(t, listen(t, func(c net.Conn) {
		answer(c, "HTTP/1.1 102 Processing\r\n\r\n")
		<-acked
		open <- c.SetReadDeadline(time.Now().Add(20*time.Millisecond)) == nil && !isClosed(c)
	}), patient)
	wantAck(t, send(t, s))
	close(acked)
	if !<-open {
		t.Error("the connection was closed under the handler")
	}
}

func isClosed(c net.Conn) bool {
	_, err := c.Read(make([]byte, 1))
	return errors.Is(err, io.EOF)
}

func TestFailureAfterWritingSpendsAnAttempt(t *testing.T) {
	second := func(timeout time.Duration, misbehave func(net.Conn)) error {
		s := newSink(t, listen(t, func(c net.Conn) {
			answer(c, noContent)
			misbehave(c)
		}))
		wantAck(t, send(t, s))
		s.shape.Timeout = timeout
		return send(t, s)
	}
	wantRefused(t, second(time.Hour, func(c net.Conn) { answer(c, ""); c.Close() }), proxy.ClassUnreachable, "connection broke")
	wantRefused(t, second(time.Hour, func(c net.Conn) { answer(c, "220 mail ready\r\n") }), proxy.ClassInvalid, "not HTTP")

	abandoned := make(chan bool, 1)
	err := second(200*time.Millisecond, func(c net.Conn) { abandoned <- answer(c, "") && isClosed(c) })
	wantRefused(t, err, proxy.ClassDeadlineExceeded, "within 200ms")
	if !<-abandoned {
		t.Error("the request that timed out was not cancelled")
	}
}

func TestStatusSaysWhatElseMayBeAtFault(t *testing.T) {
	for status, want := range map[int]proxy.Sign{
		302: proxy.NoSign, 404: proxy.NoSign, 429: proxy.Busy, 500: proxy.Strained, 502: proxy.Down, 503: proxy.Busy, 504: proxy.Down,
	} {
		if refused, _ := errors.AsType[*proxy.Refused](reply{status: status}.outcome(request{format: &format{}})); refused.Sign != want {
			t.Errorf("%d is sign %d, want %d", status, refused.Sign, want)
		}
	}
}

func TestIdleConnectionThatClosesUnderARequestCostsNoAttempt(t *testing.T) {
	var conns atomic.Int64
	s := newSink(t, listen(t, func(c net.Conn) {
		conns.Add(1)
		answer(c, noContent)
		answer(c, "")
		c.Close()
	}))
	for range 3 {
		wantAck(t, send(t, s))
		s.idle.conns[0].idleSince = time.Now().Add(-2 * time.Second)
	}
	if conns.Load() != 3 {
		t.Errorf("%d connections, want 3", conns.Load())
	}
}

func TestEndpointThatSpeaksOnlyHTTP2IsNamed(t *testing.T) {
	crashing := func(http1 bool) *Sink {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetUnencryptedHTTP2(true)
		server.Config.Protocols.SetHTTP1(http1)
		server.Start()
		t.Cleanup(server.Close)
		return newSink(t, server.URL)
	}
	wantOutage(t, send(t, crashing(false)), "only HTTP/2 without TLS")
	wantRefused(t, send(t, crashing(true)), proxy.ClassUnreachable, "connection broke")
}

func TestIdleConnectionsMakeWayForOtherSinks(t *testing.T) {
	url, _ := record(t)
	shared := NewConnections(3)
	for range 10 {
		wantAck(t, send(t, newSink(t, url, func(o *Options) { o.Connections = shared })))
	}
	if open := shared.open.Load(); open != 3 {
		t.Errorf("%d connections are open, want 3", open)
	}
}

func TestReach(t *testing.T) {
	url, requests := record(t)
	wantAck(t, newSink(t, url).Reach(t.Context()))
	wantOutage(t, newSink(t, url, signedBy(fixedToken(""))).Reach(t.Context()), "no token")
	wantOutage(t, newSink(t, closedPort(t)).Reach(t.Context()), "connect to")
	if len(requests) > 0 {
		t.Error("it sent a request")
	}
}

func TestNoTokenIsAnOutage(t *testing.T) {
	url, requests := record(t)
	wantOutage(t, send(t, newSink(t, url, signedBy(fixedToken("")))), "no token")
	if len(requests) > 0 {
		t.Error("a request went without its token")
	}
}

func TestReasonIsShortPrintableAndWithoutSecrets(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, fmt.Sprintf("no\r\n\x1b %s %s %s %s", r.URL, r.FormValue("key"), r.Header.Get("Authorization"), strings.Repeat("é", 1e5)), http.StatusNotFound)
	}).URL
	err := send(t, newSink(t, url+"/p?v=1&key=hunter%2B22", signedBy(fixedToken("eyJtoken"))))
	wantRefused(t, err, proxy.Class4xx, "404 Not Found: no /p?REDACTED REDACTED Bearer REDACTED éé")
	if reason := err.Error(); len(reason) > 600 {
		t.Errorf("the reason has %d bytes", len(reason))
	}
}

func TestRetryAfter(t *testing.T) {
	for head, want := range map[string]time.Duration{
		"429 \r\nRetry-After: 7":                             7 * time.Second,
		"503 \r\nRetry-After: 99999999999999999999":          maxRetryAfter,
		"503 \r\nRetry-After: Fri, 01 Jan 2100 00:00:00 GMT": maxRetryAfter,
		"503 \r\nRetry-After: Sat, 01 Jan 2000 00:00:00 GMT": 0,
		"503 \r\nRetry-After: -1":                            0,
		"500 \r\nRetry-After: 7":                             0,
	} {
		err := send(t, newSink(t, listen(t, func(c net.Conn) { answer(c, "HTTP/1.1 "+head+"\r\nContent-Length: 0\r\n\r\n") })))
		if refused, ok := errors.AsType[*proxy.Refused](err); !ok || refused.RetryAfter != want {
			t.Errorf("%q gave %#v, want a wait of %v", head, err, want)
		}
	}
}

func TestReplyBeforeALargeBodyIsRead(t *testing.T) {
	large := &message.Message{Data: make([]byte, 10<<20)}
	for _, closes := range []bool{false, true} {
		s := newSink(t, listen(t, func(c net.Conn) {
			_, _ = c.Read(make([]byte, 100))
			_, _ = io.WriteString(c, "HTTP/1.1 413 \r\nContent-Length: 7\r\n\r\ntoo big")
			if closes {
				c.Close()
			}
		}), patient)
		wantRefused(t, sinktest.Send(t.Context(), s, large), proxy.Class4xx, "413 Request Entity Too Large: too big")
	}

	read := make(chan error, 1)
	s := newSink(t, listen(t, func(c net.Conn) {
		_, _ = io.WriteString(c, noContent)
		_, err := io.CopyN(io.Discard, c, int64(len(large.Data)))
		read <- err
	}), patient, unwrapped(false))
	wantAck(t, sinktest.Send(t.Context(), s, large))
	if err := <-read; err != nil {
		t.Errorf("an early ack cut the body short: %v", err)
	}
}

func TestPoolClosesWhatTheLoadDoesNotNeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pool
		var open atomic.Int64
		for range 10 {
			open.Add(1)
			p.put(&conn{close: func() { open.Add(-1) }})
		}
		for range 100 {
			a, b := p.get(), p.get()
			p.put(a)
			p.put(b)
			time.Sleep(time.Second)
		}
		if open.Load() != 2 {
			t.Errorf("%d connections are open for a load of 2", open.Load())
		}
		time.Sleep(2 * sweepInterval)
		if open.Load() != 0 {
			t.Errorf("%d connections are open with no load", open.Load())
		}
	})
}

func TestReady(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/up" {
			http.Redirect(w, r, "/up", http.StatusFound)
		}
	}).URL
	for readyURL, ready := range map[string]bool{"": true, url + "/up": true, url + "/?key=secret": false, closedPort(t) + "/?key=secret": false} {
		err := newSink(t, url, func(o *Options) { o.ReadyURL = readyURL }).Ready(t.Context())
		outage, _ := errors.AsType[*proxy.Outage](err)
		if ready != (err == nil) || !ready && (outage.State != proxy.StateNotReady || strings.Contains(err.Error(), "secret")) {
			t.Errorf("%q gave %v", readyURL, err)
		}
	}
}

func TestGuard(t *testing.T) {
	for address, allowed := range map[string]bool{"127.0.0.1:80": true, "10.0.0.1:443": true, "169.254.1.2:80": false, "[fe80::1%eth0]:80": false} {
		if err := guard("tcp", address, nil); allowed != (err == nil) {
			t.Errorf("%s gave %v", address, err)
		}
	}
}

func benchmarkMessage() *message.Message {
	m := sinktest.Message(1234567890)
	m.Data = bytes.Repeat([]byte("x"), 1024)
	m.Attributes = message.FromMap(map[string]string{"region": "eu", "type": "order"})
	return m
}

func BenchmarkEncode(b *testing.B) {
	req := request{format: newSink(b, "http://localhost/push").format, message: benchmarkMessage()}
	b.ReportAllocs()
	for b.Loop() {
		e, _ := startRequest(req)
		_ = e.finish(io.Discard)
	}
}

// BenchmarkPush includes the endpoint's own read and write.
func BenchmarkPush(b *testing.B) {
	s := newSink(b, listen(b, func(c net.Conn) {
		request, reply := make([]byte, 4096), []byte(ok+"Date: Wed, 04 Mar 2026 05:06:07 GMT\r\nContent-Length: 0\r\n\r\n")
		for {
			if _, err := c.Read(request); err != nil {
				return
			}
			_, _ = c.Write(reply)
		}
	}))
	m := benchmarkMessage()
	b.ReportAllocs()
	b.SetParallelism(32)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if err := sinktest.Send(b.Context(), s, m); err != nil {
				b.Error(err)
			}
		}
	})
}
