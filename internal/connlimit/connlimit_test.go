package connlimit

import (
	"errors"
	"io"
	"net"
	"testing"
)

func TestTheQuietestConnectionMakesWay(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(err)
	evictions := 0
	l := Listener(tcp, 3, func() { evictions++ })
	defer l.Close()
	connect := func() (client, server net.Conn) {
		client, err := net.Dial("tcp", l.Addr().String())
		must(err)
		server, err = l.Accept()
		must(err)
		t.Cleanup(func() { client.Close(); server.Close() })
		return client, server
	}

	_, busy := connect()
	quiet, _ := connect()
	for range 10 {
		connect()
		_, err := busy.Write([]byte("."))
		must(err)
	}
	if _, err := quiet.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || evictions != 9 {
		t.Errorf("after %d evictions, reading the quiet connection gave %v", evictions, err)
	}
}
