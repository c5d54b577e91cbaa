package e2e

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// pastAckDeadline outlasts the shortest ack deadline that Pub/Sub allows.
const pastAckDeadline = 12 * time.Second

func TestSlowHandlerOutlivesTheAckDeadline(t *testing.T) {
	t.Parallel()
	onBothSources(t, func(t *testing.T, start starter) {
		var finished atomic.Bool
		app := serve(t, finishing(pastAckDeadline, &finished))
		p, c := start(app.variable(), "SIDEPOST_PUSH_TIMEOUT=60s")
		c.publish("slow")
		eventually(t, "the handler to finish", finished.Load)
		p.stop()
		app.wantExactly("slow")
	})
}

func TestTimeoutCancelsARequestAndSendsItAgain(t *testing.T) {
	t.Parallel()
	onBothSources(t, func(t *testing.T, start starter) {
		app := serve(t, neverAnswering)
		p, c := start(app.variable(), "SIDEPOST_PUSH_TIMEOUT=1s")
		c.publish("slow")
		first := app.await(2)[0]
		eventually(t, "the first request to be cancelled", func() bool { return first.Context().Err() != nil })
		p.awaitLog("PUSH_TIMEOUT")
	})
}

func TestFailingMessagesDoNotHoldUpTheRest(t *testing.T) {
	t.Parallel()
	onBothSources(t, func(t *testing.T, start starter) {
		app := serve(t, func(p push) int {
			if strings.HasPrefix(p.text(), "bad") {
				return http.StatusInternalServerError
			}
			return http.StatusOK
		})
		_, c := start(app.variable(), "SIDEPOST_MAX_OUTSTANDING_MESSAGES=2")
		bad, good := numbered("bad", 2), numbered("good", 20)
		began := time.Now()
		c.publish(append(bad, good...)...)
		app.awaitTexts(good...)
		eventually(t, "retries", func() bool { return app.counts()[bad[0]] > 1 && app.counts()[bad[1]] > 1 })

		counts := app.counts()
		for _, text := range good {
			if counts[text] != 1 {
				t.Errorf("%s arrived %d times", text, counts[text])
			}
		}
		// Backoff starts at 100 ms, less its jitter.
		most := 2 + int(time.Since(began)/(50*time.Millisecond))
		for _, text := range bad {
			if counts[text] > most {
				t.Errorf("%s was tried %d times in %v", text, counts[text], time.Since(began))
			}
		}
	})
}

func TestWaitingInLineSpendsNoAttempts(t *testing.T) {
	t.Parallel()
	onBothSources(t, func(t *testing.T, start starter) {
		texts := numbered("m", 30)
		var running atomic.Int32
		app := serve(t, func(p push) int {
			defer running.Add(-1)
			if running.Add(1) > 1 {
				t.Error("two messages were outstanding at once")
			}
			p.hold(pastAckDeadline / time.Duration(len(texts)))
			return http.StatusOK
		})
		_, c := start(app.variable(), withDeadLetters, "SIDEPOST_MAX_OUTSTANDING_MESSAGES=1")
		c.publish(texts...)
		app.wantExactly(texts...)
		c.wantEmpty(deadSubscription)
	})
}

func TestOutageSpendsNoAttempts(t *testing.T) {
	t.Parallel()
	onBothSources(t, func(t *testing.T, start starter) {
		app := newEndpoint(t, accept)
		address := closedAddress(t)
		// With no delay between them, five attempts would be spent well within the outage.
		p, c := start("SIDEPOST_PUSH_ENDPOINT=http://"+address, withDeadLetters, "SIDEPOST_MIN_RETRY_DELAY=0s", "SIDEPOST_MAX_RETRY_DELAY=1s")
		texts := numbered("m", 10)
		c.publish(texts...)
		p.awaitLog("destination unavailable")
		time.Sleep(4 * time.Second)

		app.startAt(address)
		app.wantExactly(texts...)
		for _, got := range app.received() {
			got.wantAttempt(t, 1)
		}
		c.wantEmpty(deadSubscription)
	})
}

func TestFailingMessageIsDeadLetteredWithItsReason(t *testing.T) {
	t.Parallel()
	onBothSources(t, func(t *testing.T, start starter) {
		app := serve(t, answering(http.StatusTeapot))
		_, c := start(app.variable(), withDeadLetters, "SIDEPOST_MIN_RETRY_DELAY=0s", "SIDEPOST_MAX_RETRY_DELAY=1s")
		c.publish("bad")
		dead := c.pull(deadSubscription, 1)[0].Message
		if n := len(app.received()); n != 5 || string(dead.Data) != "bad" {
			t.Errorf("after %d attempts the dead letter is %v", n, dead)
		}
		wantText(t, dead.Attributes["CloudPubSubDeadLetterSourceDeliveryErrorMessage"], "418")
	})
}

func TestDroppedMessagesAreAckedInTurnUpstream(t *testing.T) {
	t.Parallel()
	upstream := start(t, inKeyOrder, "SIDEPOST_ENABLE_EXACTLY_ONCE_DELIVERY=true")
	app := serve(t, accept)
	start(t, append(pullingFrom(upstream), app.variable(), inKeyOrder, onlyTagA)...)
	var wanted []string
	messages := keyed("k", numbered("m", 200)...)
	for i, m := range messages {
		if i%2 == 0 {
			m.Attributes, wanted = map[string]string{"t": "a"}, append(wanted, string(m.Data))
		}
	}
	upstream.client().publishMessages(messages...)
	upstream.awaitStatus(subscription, backlogOf(0))
	app.wantExactly(wanted...)
}

func TestTransformsKeepUTCOnEveryHost(t *testing.T) {
	t.Parallel()
	app := serve(t, accept)
	file := writeFile(t, "transforms.yaml", `- javascriptUdf: {functionName: f, code: "function f(m) { return {data: String(eval(m.data))} }"}`)
	p := start(t, app.variable(), "TZ=Asia/Tokyo", "SIDEPOST_MESSAGE_TRANSFORMS_FILE="+file)
	const late = `new Date("2030-01-02T23:04:05Z")`
	results := map[string]string{
		late + `.getDate()`:                        "2",
		late + `.getTimezoneOffset()`:              "0",
		late + `.toLocaleString()`:                 "1/2/2030, 11:04:05 PM",
		late:                                       "Wed Jan 02 2030 23:04:05 GMT+0000 (Coordinated Universal Time)",
		`new Date(2030, 0, 3).toISOString()`:       "2030-01-03T00:00:00.000Z",
		`new Date("2030-01-04T05:06").toJSON()`:    "2030-01-04T05:06:00.000Z",
		`new Date("2030-01-05 06:07:08").toJSON()`: "2030-01-05T06:07:08.000Z",
		`new Date("Jan 6, 2030").toJSON()`:         "2030-01-06T00:00:00.000Z",
		`Date.parse("1970-01-01T09:00:01+09:00")`:  "1000",
		late + ` instanceof Date`:                  "true",
	}
	p.client().publish(slices.Collect(maps.Keys(results))...)
	app.wantExactly(slices.Collect(maps.Values(results))...)
	p.client().publish(late + `.toLocaleString("sv-SE", {timeZone: "Asia/Tokyo"})`)
	p.awaitLog("takes no locale or options")
}
