package main

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/message"
)

// A recorder confirms requests that are within Pub/Sub's limits.
type recorder struct {
	flags    messageFlags
	data     []string
	requests int
	failAt   int // the request to refuse, from 1
}

func (r *recorder) publish(input io.Reader) error {
	return publishLines(input, io.Discard, "projects/p/topics/orders", r.flags, func(request *pubsubpb.PublishRequest) ([]string, error) {
		if r.requests++; r.requests == r.failAt {
			return nil, errors.New("refused")
		}
		if len(request.Messages) > message.MaxRequestMessages || proto.Size(request) > message.MaxRequestBytes {
			return nil, errors.New("over the limits")
		}
		var ids []string
		for _, m := range request.Messages {
			r.data = append(r.data, string(m.Data))
			ids = append(ids, strconv.Itoa(len(r.data)))
		}
		return ids, nil
	})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for _, saved := range []string{
		"a\n b\n",
		"a\n b",
		"\xef\xbb\xbfa\r\n\r\n \t\r\n b\r\n",
		"\xff\xfea\x00\r\x00\n\x00 \x00b\x00",
	} {
		var r recorder
		if err := r.publish(strings.NewReader(saved)); err != nil || !slices.Equal(r.data, []string{"a", " b"}) {
			t.Errorf("%q gave %q, %v", saved, r.data, err)
		}
	}
}

func TestBatchesKeepWithinTheLimits(t *testing.T) {
	var r recorder
	if err := r.publish(strings.NewReader(strings.Repeat("small\n", 2500))); err != nil || len(r.data) != 2500 || r.requests != 3 {
		t.Errorf("%d messages in %d requests, %v; want 2500 in 3", len(r.data), r.requests, err)
	}
	r = recorder{}
	input := strings.Repeat("x", message.MaxRequestBytes-100) + "\n" + strings.Repeat("small\n", 100)
	if err := r.publish(strings.NewReader(input)); err != nil || len(r.data) != 101 {
		t.Errorf("%d messages, %v; want 101", len(r.data), err)
	}
}

func TestSlowPipePublishesEachLineAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r recorder
		input, pipe := io.Pipe()
		defer pipe.Close()
		go func() {
			if err := r.publish(input); err != nil {
				t.Error(err)
			}
		}()
		for i, written := range []string{"1\n", "two\nthr", "ee\n"} {
			_, _ = io.WriteString(pipe, written)
			synctest.Wait()
			if want := []string{"1", "two", "three"}[:i+1]; !slices.Equal(r.data, want) {
				t.Errorf("published %q, want %q", r.data, want)
			}
		}
	})
}

// endless is a line that never ends.
type endless struct{}

func (endless) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestFailureSaysHowFarItGot(t *testing.T) {
	after := func(r io.Reader) io.Reader { return io.MultiReader(strings.NewReader("a\n\nb\ncut"), r) }
	const progress = " (published up to line 3, 2 in all)"
	for name, c := range map[string]struct {
		input  io.Reader
		failAt int
		want   string
	}{
		"endless line":     {input: after(endless{}), want: lineTooLong(4).Error() + progress},
		"no room for name": {input: after(io.LimitReader(endless{}, message.MaxRequestBytes-10)), want: lineTooLong(4).Error() + progress},
		"broken input":     {input: after(iotest.ErrReader(errors.New("broken"))), want: "broken" + progress},
		"refused request":  {input: strings.NewReader(strings.Repeat("m\n", 2500)), failAt: 2, want: "refused (published up to line 1000, 1000 in all)"},
	} {
		r := recorder{failAt: c.failAt}
		if err := r.publish(c.input); err == nil || err.Error() != c.want {
			t.Errorf("%s: got %v, want %s", name, err, c.want)
		}
	}
}

func TestJSONThatSpansLinesNeedsWhole(t *testing.T) {
	const pretty = "{\r\n  \"a\": 1\r\n}\r\n"
	var r recorder
	if err := r.publish(strings.NewReader("\ufeff" + pretty)); err == nil || !strings.Contains(err.Error(), "--whole") || r.requests > 0 {
		t.Errorf("published %q, %v", r.data, err)
	}
	if err := r.publish(strings.NewReader("{\"a\":1}\n[INFO] a\n{\n")); err != nil || len(r.data) != 3 {
		t.Errorf("published %q, %v; want three lines", r.data, err)
	}
	for saved, want := range map[string]string{"\ufeff" + pretty: pretty, "\xff\xfe\x00\n": "\xff\xfe\x00\n"} {
		r = recorder{flags: messageFlags{Whole: true}}
		if err := r.publish(strings.NewReader(saved)); err != nil || !slices.Equal(r.data, []string{want}) {
			t.Errorf("%q gave %q, %v", saved, r.data, err)
		}
	}
}
