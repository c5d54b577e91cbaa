package push

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"testing"
)

// FuzzReply compares the parser with net/http's. Ours may take a status that
// net/http refuses for a later fault, but must agree wherever that accepts.
func FuzzReply(f *testing.F) {
	for _, seed := range []string{
		"HTTP/1.1 204 No Content\r\n\r\n",
		"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
		"HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 0\r\n\r\n",
		"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 429 Slow\r\nRetry-After: 3\r\nContent-Length: 4\r\n\r\nbusy",
		"HTTP/1.1 500 Oops\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nbad\r\n0\r\nA: b\r\n\r\n",
		"HTTP/1.1 400 Bad\nConnection: close\n\nuntil the end",
		"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok",
		"HTTP/1.0  200\n\n",
		"HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n0\r\n\r\n",
		"HTTP/1.1 200 OK\r\nConnection: a,\r\n close\r\nContent-Length: 0\r\n\r\n",
		"HTTP/1.1 102 Processing\r\n\r\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		ours := parser{in: bufio.NewReader(bytes.NewReader(text))}
		got, err := ours.reply()
		theirs := bufio.NewReader(bytes.NewReader(text))
		want, body, wantErr := readWithNetHTTP(theirs) //nolint:bodyclose // it has read and closed the body
		if wantErr != nil || want.ProtoMajor != 1 || want.StatusCode < http.StatusContinue {
			return
		}
		if err != nil || got.status != want.StatusCode {
			t.Fatalf("got status %d, %v; net/http has %d", got.status, err, want.StatusCode)
		}
		// A connection is reused only with nothing left to read, so both must end at the same byte.
		if _, err := ours.in.Peek(1); !got.reusable || err == nil || want.ContentLength < 0 && want.TransferEncoding == nil {
			return
		}
		if left, _ := io.ReadAll(theirs); len(left) > 0 || want.Close && got.status != http.StatusProcessing {
			t.Errorf("the connection is reused; net/http leaves %q unread, and closes: %t", left, want.Close)
		}
		if !got.acks() && !bytes.Equal(got.excerpt, body[:min(len(body), maxExcerpt)]) {
			t.Errorf("got the body %q, want %q", got.excerpt, body)
		}
	})
}

func readWithNetHTTP(in *bufio.Reader) (*http.Response, []byte, error) {
	for {
		response, err := http.ReadResponse(in, nil)
		if err != nil {
			return nil, nil, err
		}
		body, err := io.ReadAll(response.Body)
		err = errors.Join(err, response.Body.Close())
		status := response.StatusCode
		if err != nil || response.ProtoMajor != 1 || status/100 != 1 || status == http.StatusProcessing || status == http.StatusSwitchingProtocols {
			return response, body, err
		}
	}
}
