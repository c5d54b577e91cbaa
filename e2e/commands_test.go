package e2e

import (
	"crypto/rand"
	"crypto/x509"
	"os"
	"strings"
	"testing"
)

func TestPublishCommand(t *testing.T) {
	t.Parallel()
	app := serve(t, accept)
	p := start(t, app.variable(), inKeyOrder)
	env := []string{"SIDEPOST_API_ADDRESS=" + p.API}
	file := writeFile(t, "orders.txt", "\xef\xbb\xbfone\r\n\r\ntwo\r\nthree")
	ids := strings.Fields(execute(t, env, "", "publish", "events", file, "--attribute", "a=1;b=2,c", "--attribute", "d=", "--ordering-key", "k").success(t))
	if len(ids) != 3 {
		t.Fatalf("printed %q, want three IDs", ids)
	}
	pushes := app.await(3)
	for i, text := range []string{"one", "two", "three"} {
		if m := pushes[i].Message; string(m.Data) != text || m.ID != ids[i] || m.OrderingKey != "k" || len(m.Attributes) != 2 || m.Attributes["a"] != "1;b=2,c" {
			t.Errorf("want %s as message %s, got %s", text, ids[i], pushes[i].body)
		}
	}

	execute(t, env, "piped\n", "publish", topic).success(t)
	execute(t, append(pullingFrom(p), app.variable()), "upstream\n", "publish", "events").success(t)
	long := "before\n" + strings.Repeat("x", 11_000_000) + "\nafter\n"
	execute(t, env, long, "publish", "events").wantFault(t, "line 2 is too long", "published up to line 1")
	app.wantExactly("one", "two", "three", "piped", "upstream", "before")

	execute(t, env, "x\n", "publish", "missing").wantFault(t, "NotFound", "SIDEPOST_TOPIC")
	execute(t, env, "x\n", "publish", "a b").wantFault(t, "an ID must be")
	execute(t, env, "", "publish", "events", "missing.txt").wantFault(t, "missing.txt")
	execute(t, env, "x\n", "publish", "events", "--attribute", "google=1").wantFault(t, "reserved")
	closed := closedAddress(t)
	execute(t, []string{"SIDEPOST_API_ADDRESS=" + closed}, "x\n", "publish", "events").wantFault(t, closed, "start sidepost")
}

func TestPublishCommandUsesTokenAndTLS(t *testing.T) {
	t.Parallel()
	app := serveTLS(t, accept)
	env := append(app.serverTLS(), app.variable(), "SIDEPOST_PUSH_CA_FILE="+app.certificateFile(), "SIDEPOST_API_TOKEN=right")
	env = append(env, "SIDEPOST_API_ADDRESS="+start(t, env...).API)
	execute(t, append(env, "SIDEPOST_API_TOKEN=wrong"), "refused\n", "publish", "events").wantFault(t, "Unauthenticated", "SIDEPOST_API_TOKEN")
	other, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, app.Certificate().PublicKey, app.TLS.Certificates[0].PrivateKey)
	must(t, err)
	otherFile := writePEM(t, "CERTIFICATE", other)
	execute(t, append(env, "SIDEPOST_TLS_CERT_FILE="+otherFile), "unsent\n", "publish", "events").wantFault(t, "certificate is not the one")
	execute(t, env, "admitted\n", "publish", "events").success(t)
	app.wantExactly("admitted")
}

func TestCheckCommand(t *testing.T) {
	t.Parallel()
	app := serve(t, accept)
	env := []string{app.variable() + "?key=hunter2", "SIDEPOST_API_TOKEN=hunter2"}
	wantText(t, execute(t, env, "", "check").success(t), subscription, "ackDeadlineSeconds: 10")

	out := execute(t, env, "", "check", writeFile(t, "messages.txt", "\r\nhi\r\n"), "--attribute", "a=1").success(t)
	wantText(t, out, "Line 2, for "+subscription, "POST ", `"aGk="`, `"a":"1"`)
	if strings.Contains(out, "hunter2") {
		t.Errorf("a secret was printed:\n%s", out)
	}
	app.wantExactly()

	execute(t, []string{"SIDEPOST_ACK_DEADLINE=5"}, "", "check").wantFault(t, "SIDEPOST_ACK_DEADLINE")
	execute(t, nil, "hi\n", "check", "-").wantFault(t, "no subscription has a destination")
	badCA := []string{"SIDEPOST_PUSH_ENDPOINT=https://" + closedAddress(t), "SIDEPOST_PUSH_CA_FILE=" + writeFile(t, "ca.pem", "not PEM")}
	execute(t, badCA, "", "check").wantFault(t, "ca.pem")
}

func TestDemoIgnoresSettingsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	temp := t.TempDir()
	out := execute(t, []string{"SIDEPOST_SOURCE=nonsense", "TMPDIR=" + temp, "TMP=" + temp}, "", "demo").success(t)
	wantText(t, out, "verified each OIDC token", "teapot", "a dozen", "Every order is accounted for")
	wantEmptyFolder(t, temp)
}

func TestHelpAndVersion(t *testing.T) {
	t.Parallel()
	_, err := os.ReadDir(commandDir) // makes the test cache depend on the command's own files
	must(t, err)
	for _, name := range []string{"", "run", "demo", "publish", "check", "version"} {
		wantText(t, execute(t, nil, "", strings.Fields(name+" --help")...).success(t), "Example:")
	}
	wantText(t, execute(t, nil, "", "version").success(t), "sidepost ")
	got := execute(t, nil, "", "pubish")
	if wantText(t, got.stderr, "publish", "--help"); got.code != 2 {
		t.Errorf("exit code %d for an unknown command, want 2", got.code)
	}
}
