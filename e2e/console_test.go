package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/sidepost/sidepost/sidecar/report"
)

// A browser is a tab of headless Chromium, which is used by keyboard alone.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func browse(t *testing.T, url string) browser {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip("chromium is not on PATH")
	}
	must(t, err)
	options := []chromedp.ExecAllocatorOption{chromedp.ExecPath(path), chromedp.Flag("no-sandbox", os.Geteuid() == 0)}
	for flag := range strings.FieldsSeq("headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync ignore-certificate-errors") {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 4*patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...) // with a fresh profile, which it removes
	t.Cleanup(cancel)
	ctx, _ = chromedp.NewContext(ctx)
	t.Cleanup(func() { _ = chromedp.Cancel(ctx) }) // if it fails, the allocator kills the browser
	must(t, chromedp.Do(ctx, chromedp.Navigate(url)))
	return browser{t, ctx}
}

// text returns the value of a JavaScript expression.
func (b browser) text(expression string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	must(b.t, err)
	return text
}

func (b browser) want(expression, want string) {
	b.t.Helper()
	if got := b.text(expression); got != want {
		b.t.Errorf("%s is %q, want %q", expression, got, want)
	}
}

// await waits until an element shows text.
func (b browser) await(selector, text string) {
	b.t.Helper()
	eventually(b.t, selector+" to show "+text, func() bool {
		return strings.Contains(b.text(fmt.Sprintf("document.querySelector(%q)?.innerText", selector)), text)
	})
}

// press focuses an element and types.
func (b browser) press(selector, keys string) {
	b.t.Helper()
	b.text(fmt.Sprintf("document.querySelector(%q).focus()", selector))
	must(b.t, chromedp.Do(b.ctx, chromedp.KeyEvent(keys)))
}

// agree answers the question that a control has asked, which must have the text.
func (b browser) agree(text string) {
	b.t.Helper()
	b.await("dialog", text)
	b.want("document.activeElement.textContent", "Cancel")
	must(b.t, chromedp.Do(b.ctx, chromedp.KeyEvent(kb.Tab+kb.Enter)))
}

func (b browser) wantToFitAPhone() {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, chromedp.EmulateViewport(360, 640)))
	b.want("document.documentElement.scrollWidth <= innerWidth", "true")
}

func TestConsolePublishesAndRedrivesAndKeepsTextAsText(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x onerror="document.title='ran'"><i>hi</i>`
	var mended atomic.Bool
	app := serve(t, refusingUntil(&mended))
	p := start(t, app.variable(), "SIDEPOST_DEAD_LETTER_TOPIC=letters")
	b := browse(t, "http://"+p.Admin)

	b.await("main", "Push → "+app.URL)
	b.press(`a[title$="/events-sub"]`, kb.Enter)
	b.await("#dead", "None in letters")
	b.await(".card > .settings", "deadLetterPolicy.deadLetterTopic")

	b.press("[name=data]", markup+kb.Tab+"nonsense"+kb.Tab+kb.Enter)
	b.await("output", "key=value")
	b.press("[name=attributes]", kb.End+"="+markup)
	drawn := b.text(`document.querySelector(".line").getAttribute("d")`)
	eventually(t, "a poll", func() bool { return b.text(`document.querySelector(".line").getAttribute("d")`) != drawn })
	b.want("document.activeElement.value", "nonsense="+markup)
	b.press("form button", kb.Enter+kb.Enter)
	b.await("output", "Published as message")
	if got := app.await(1)[0]; got.text() != markup || got.Message.Attributes["nonsense"] != markup {
		t.Errorf("the endpoint got %s", got.body)
	}

	b.await(`[aria-label="Failures"]`, "5×")
	p.awaitStatus("/letters", backlogOf(1))
	b.press(`[aria-label="Refresh dead letters"]`, kb.Enter)
	b.await("#dead pre", markup)
	b.press("#dead summary", kb.Enter)
	b.await("#dead dl", markup)
	b.want(`document.querySelectorAll("main img, main i").length`, "0")
	b.want("document.title", "events-sub · Sidepost")
	b.wantToFitAPhone()

	mended.Store(true)
	b.press(".redrive", kb.Enter)
	b.await("#dead", "done: 1 delivered, 0 failed")
	b.await("#dead", "None in letters")
	if got := app.received(); len(got) != 6 {
		t.Errorf("got %d pushes, want five attempts at one message and its redrive", len(got))
	}

	b.text("scrollTo(0, 1e6)")
	p.stop()
	b.await("#problems", "does not answer")
	b.want(`document.querySelector("#problems").getBoundingClientRect().top >= 0`, "true")
}

func TestConsoleHandlesAnIncidentBehindATokenAndTLS(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	app, tokens := serve(t, statusInText(&mended)), writeFile(t, "tokens", "right")
	p := start(t, append(serveTLS(t, accept).serverTLS(), app.variable(), withDeadLetters, "SIDEPOST_API_TOKEN_FILE="+tokens, "SIDEPOST_RETAIN_ACKED_MESSAGES=true")...)
	publish := func(lines ...string) {
		execute(t, append(p.env, "SIDEPOST_API_ADDRESS="+p.API), strings.Join(lines, "\n"), "publish", "events").success(t)
	}
	publish("a409", "b422", "c422")
	p.awaitStatus(deadSubscription, backlogOf(3))
	b := browse(t, "https://me:right@"+p.Admin+"/#subscription="+subscription)

	b.await(".groups li:nth-child(2)", "422")
	b.press(`.groups li:nth-child(2) [aria-label^="Delete"]`, kb.Enter)
	b.agree("Delete 2 dead letters")
	b.await("#dead", "1 in dead")
	p.wantListed("a409", "dead", "list", "events-sub")
	b.await("#dead", "Messages 1 to 1 ")
	b.press("#dead [type=checkbox]", " ")
	b.press(`[aria-label="Delete selected"]`, kb.Enter)
	b.agree("Delete 1 dead letter")
	b.await("#dead", "None in dead")

	b.press("#pause", kb.Enter)
	b.agree("Pause")
	b.await(".title", "PAUSED")
	long := strings.Repeat("x", 3000) + "end"
	publish(slices.Concat([]string{`{"n":12345678901234567890}`, "left\u202eright", "\x00\xffab", long}, numbered("more", 17))...)
	b.press(`[aria-label="Refresh waiting messages"]`, kb.Enter)
	for _, shown := range []string{`  "n": 12345678901234567890`, `left\u202eright`, "00 ff 61 62"} {
		b.await("#waiting", shown)
	}
	b.press("#waiting li:nth-child(4) button", kb.Enter)
	b.await("#waiting", long)
	for _, page := range []string{"Messages 11 to 20", "more-16"} {
		b.press("#waiting .foot button:last-child", kb.Enter)
		b.await("#waiting", page)
	}
	b.wantToFitAPhone()

	b.press("#purge", kb.Enter)
	b.agree("Purge 21 messages")
	b.await("#controls", "Purged 21")
	b.press("#replay", kb.Enter)
	b.agree("Replay 24 messages")
	p.awaitStatus(subscription, backlogOf(24))

	must(t, os.Rename(writeFile(t, "tokens", "another"), tokens))
	b.await("#problems", "token is no longer accepted")
}

func TestConsoleShowsWhatIsStuckFirstAndKeepsThePlace(t *testing.T) {
	t.Parallel()
	address := closedAddress(t)
	file := fmt.Sprintf("subscriptions:\n- {name: stuck, topic: events, pushConfig: {pushEndpoint: 'http://%s'}}\n", address)
	for i := range 60 {
		file += fmt.Sprintf("- {name: projects/shop-%d/subscriptions/idle-%d, topic: events}\n", i%3, i/3)
	}
	p := start(t, "SIDEPOST_CONFIG="+writeFile(t, "many.yaml", file))
	p.client().publish("<b>stuck</b>")
	b := browse(t, "http://"+p.Admin)
	b.await("main", "1 of 61 subscriptions in trouble")
	b.await("tbody .reason", address)
	b.wantToFitAPhone()

	b.press("[type=search]", "shop-2 idle")
	b.want(`document.querySelectorAll("tbody tr").length`, "20")
	b.press("tbody tr:last-child a", "")
	place := b.text("scrollY")
	b.press("tbody tr:last-child a", kb.Enter)
	b.await("#waiting", "<b>stuck</b>")
	b.text("history.back()")
	b.await("h1", "Overview")
	b.want("scrollY", place)
	b.want("document.activeElement.title", "projects/shop-2/subscriptions/idle-9")
}

func TestDemoServesUntilInterruptedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	temp, out := t.TempDir(), new(output)
	cmd := command(t.Context(), t, t.TempDir(), []string{"TMPDIR=" + temp, "TMP=" + temp}, "demo", "--serve")
	cmd.Stdout = out
	p := &process{t: t}
	p.launch(cmd)
	eventually(t, "the console's URL", func() bool { return strings.Contains(out.String(), "Ctrl-C") })
	url := regexp.MustCompile(`http://\S+`).FindString(out.String())

	_, header, _ := send(t, http.DefaultClient, newRequest(t, http.MethodGet, url, ""))
	wantText(t, header.Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'")
	wantText(t, header.Get("X-Content-Type-Options"), "nosniff")
	eventually(t, "deliveries and a dead letter", func() bool {
		var status report.Process
		_, body := ask(t, http.DefaultClient, http.MethodGet, url+"api/status")
		must(t, json.Unmarshal([]byte(body), &status))
		return slices.ContainsFunc(status.Subscriptions, func(s report.Subscription) bool {
			return s.Kind == report.Push && s.Acked > 0 && s.DeadLettered > 0
		})
	})

	p.signal(os.Interrupt)
	p.wantCleanExit()
	wantEmptyFolder(t, temp)
}
