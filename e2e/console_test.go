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
	for flag := range strings.FieldsSeq("headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync") {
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

func TestConsolePublishesAndRedrivesAndKeepsTextAsText(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x onerror="document.title='ran'"><i>hi</i>`
	var repaired atomic.Bool
	app := serve(t, func(push) int {
		if repaired.Load() {
			return http.StatusNoContent
		}
		return http.StatusConflict
	})
	p := start(t, app.variable(), "SIDEPOST_DEAD_LETTER_TOPIC=letters")
	b := browse(t, "http://"+p.Admin)

	b.await("main", "Push → "+app.URL)
	b.press(`a[title$="/events-sub"]`, kb.Enter)
	b.await("#dead", "None at")
	b.await(".card > .settings", "deadLetterPolicy.deadLetterTopic")

	b.press("[name=data]", markup+kb.Tab+"nonsense"+kb.Tab+kb.Enter)
	b.await("output", "key=value")
	b.press("[name=attributes]", kb.End+"="+markup)
	drawn := b.text(`document.querySelector(".line").getAttribute("d")`)
	eventually(t, "a poll", func() bool { return b.text(`document.querySelector(".line").getAttribute("d")`) != drawn })
	b.want("document.activeElement.value", "nonsense="+markup)
	b.press("form button", kb.Enter)
	b.await("output", "Published as message")
	if got := app.await(1)[0]; got.text() != markup || got.Message.Attributes["nonsense"] != markup {
		t.Errorf("the endpoint got %s", got.body)
	}

	b.await(`[aria-label="Recent failures"]`, "409")
	eventually(t, "the dead letter", func() bool {
		b.press("#dead button", kb.Enter)
		return b.text(`document.querySelector("#dead pre")?.textContent`) == markup
	})
	b.press("#dead summary", kb.Enter)
	b.await("#dead dl", markup)
	b.want(`document.querySelectorAll("main img, main i").length`, "0")
	b.want("document.title", "events-sub · Sidepost")
	must(t, chromedp.Do(b.ctx, chromedp.EmulateViewport(360, 640)))
	b.want("document.documentElement.scrollWidth <= innerWidth", "true")

	repaired.Store(true)
	attempts := len(app.received())
	b.press("#redrive", kb.Enter)
	b.await("#dead", "Done: 1 delivered, 0 failed")
	if got := app.received()[attempts:]; len(got) != 1 || got[0].text() != markup {
		t.Errorf("the redrive pushed %v", got)
	}
	b.await("#dead", "None at")

	p.stop()
	b.await("#offline", "does not answer")
}

func TestConsoleShowsWhatIsStuckAndWhy(t *testing.T) {
	t.Parallel()
	address := closedAddress(t)
	p := start(t, "SIDEPOST_PUSH_ENDPOINT=http://"+address)
	p.client().publish("<b>stuck</b>")
	b := browse(t, "http://"+p.Admin)
	b.await("main", "0 of 1 subscriptions active")
	b.press("tbody a", kb.Enter)
	b.await("main .notice", address)
	b.await("#waiting", "<b>stuck</b>")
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
