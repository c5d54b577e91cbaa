package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sidepost/sidepost/internal/standin/googletest"
	"github.com/sidepost/sidepost/sidecar/report"
)

// example returns the block of code in a page of the manual that has the text.
func example(t *testing.T, page, text string) string {
	t.Helper()
	manual, err := os.ReadFile(filepath.Join("..", "docs", page))
	must(t, err)
	for _, block := range regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		if strings.Contains(block[1], text) {
			return block[1]
		}
	}
	t.Fatalf("%s has no example with %q", page, text)
	return ""
}

// buildProgram compiles a main package with this module's libraries.
func buildProgram(t *testing.T, imports, code string) string {
	t.Helper()
	source := "package main\n"
	for path := range strings.FieldsSeq(imports) {
		source += fmt.Sprintf("import %q\n", path)
	}
	program := filepath.Join(t.TempDir(), "example.exe")
	outputOf(t, exec.Command("go", "build", "-ldflags=-s", "-o", program, writeFile(t, "main.go", source+code)))
	return program
}

// nodeProgram saves a script where it finds the packages of testdata/node.
func nodeProgram(t *testing.T, code string) string {
	t.Helper()
	needNodePackages(t)
	script := writeFile(t, "example.mjs", code)
	packages, err := filepath.Abs("testdata/node/node_modules")
	must(t, err)
	must(t, os.Symlink(packages, filepath.Join(filepath.Dir(script), "node_modules")))
	return script
}

func certifyLocalhost(t *testing.T) (certificateFile, keyFile string) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "localhost"}, DNSNames: []string{"localhost"}, NotAfter: time.Now().Add(time.Hour), NotBefore: time.Now().Add(-time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	return writePEM(t, "CERTIFICATE", der), writePEM(t, "RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key))
}

func TestManualsClientsSendAToken(t *testing.T) {
	t.Parallel()
	certificate, key := certifyLocalhost(t)
	settings := []string{"SIDEPOST_API_TOKEN_FILE=" + writeFile(t, "tokens", "root\nright publish\n"), "SIDEPOST_TOPIC=events"}
	secure, plain := start(t, append(settings, "SIDEPOST_TLS_CERT_FILE="+certificate, "SIDEPOST_TLS_KEY_FILE="+key)...), start(t, settings...)
	aimedAt := func(p *process, text string) string {
		return strings.ReplaceAll(example(t, "pubsub-api.md", text), ":8085", strings.TrimPrefix(p.API, "127.0.0.1"))
	}
	tool(t, buildProgram(t, `context golang.org/x/oauth2 cloud.google.com/go/pubsub/v2 google.golang.org/api/option
		google.golang.org/grpc google.golang.org/grpc/credentials/insecure`, aimedAt(plain, "type bearer")+`
		var ctx, token = context.Background(), "right"
		func main() {
			`+aimedAt(secure, "WithTokenSource")+`
			publish(client, err)
			publish(connect(ctx, token))
		}
		func publish(client *pubsub.Client, err error) {
			if err == nil {
				_, err = client.Publisher("events").Publish(ctx, &pubsub.Message{Data: []byte("Go")}).Get(ctx)
			}
			if err != nil {
				panic(err)
			}
		}`), "SSL_CERT_FILE="+certificate)()

	node := tool(t, "node", "METADATA_SERVER_DETECTION=none", "NODE_EXTRA_CA_CERTS="+certificate)
	for p, text := range map[*process]string{secure: "authClient", plain: "callInvocationTransformer"} {
		node(nodeProgram(t, "const token = 'right';"+aimedAt(p, text)+"await pubsub.topic('events').publishMessage({json: {n: 1}}); await pubsub.close();"))
		p.awaitStatus(subscription, backlogOf(2))
	}
}

func newSigningKey(t *testing.T) string {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
}

func TestManualsVerifiersRefuseNoPushWhileTheKeyRotates(t *testing.T) {
	t.Parallel()
	for language, server := range map[string]func(t *testing.T, aim *strings.Replacer) []string{
		"Go": func(t *testing.T, aim *strings.Replacer) []string {
			return []string{buildProgram(t, "context net/http strings github.com/coreos/go-oidc/v3/oidc", aim.Replace(`
				func main() { panic(run(context.Background())) }
				func run(ctx context.Context) error {
					`+example(t, "push.md", "oidc.NewProvider")+`
					return http.ListenAndServe("127.0.0.1:PORT", nil)
				}`))}
		},
		"Node": func(t *testing.T, aim *strings.Replacer) []string {
			return []string{"node", nodeProgram(t, aim.Replace("import express from 'express'; const app = express();"+
				example(t, "push.md", "verifyIdToken")+"app.listen(PORT, '127.0.0.1');"))}
		},
	} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			verifier, oldKey, newKey := &url.URL{Scheme: "http", Host: closedAddress(t)}, newSigningKey(t), newSigningKey(t)
			app := serve(t, func(p push) int { // it answers as the verifier does
				status, _ := ask(t, http.DefaultClient, http.MethodPost, verifier.String()+"/push", "Authorization: "+p.Header.Get("Authorization"))
				return status
			})
			keys := writeFile(t, "keys.pem", oldKey)
			p := start(t, app.variable(), "SIDEPOST_PUSH_AUTH_SERVICE_ACCOUNT=pusher@example.com", "SIDEPOST_OIDC_KEY_FILE="+keys)
			args := server(t, strings.NewReplacer("127.0.0.1:9085", p.Health, "http://localhost:8080", app.URL, "PORT", verifier.Port()))
			runServer(t, verifier.Host, nil, args[0], args[1:]...)
			if got := statusOf(t, http.MethodPost, verifier.String()+"/push"); got != http.StatusUnauthorized {
				t.Fatalf("without a token the verifier answers %d", got)
			}

			sent := 0
			signer := func() string { // the header of the next push's token, which names the key
				time.Sleep(250 * time.Millisecond)
				sent++
				p.rest("POST topics/events:publish", `{"messages":[{"data":"aGk="}]}`, 200)
				encoded, _, _ := strings.Cut(strings.TrimPrefix(app.await(sent)[sent-1].Header.Get("Authorization"), "Bearer "), ".")
				header, err := base64.RawURLEncoding.DecodeString(encoded)
				must(t, err)
				return string(header)
			}
			first := signer()
			must(t, os.Rename(writeFile(t, "both.pem", newKey+oldKey), keys))
			eventually(t, "the new key to sign", func() bool { return signer() != first })
			must(t, os.Rename(writeFile(t, "new.pem", newKey), keys))
			for range 6 {
				signer()
			}
			if s := p.awaitStatus(subscription, func(s report.Subscription) bool { return s.Acked == uint64(sent) }); s.Failed+s.Excused > 0 {
				t.Errorf("pushes were refused: %+v", s.Failures)
			}
		})
	}
}

func TestManualsGoTestsPass(t *testing.T) {
	t.Parallel()
	source := "package app\n"
	for path := range strings.FieldsSeq(`context net/http net/http/httptest strings testing github.com/coreos/go-oidc/v3/oidc
		cloud.google.com/go/pubsub/v2 cloud.google.com/go/pubsub/v2/apiv1/pubsubpb github.com/sidepost/sidepost/sideposttest`) {
		source += fmt.Sprintf("import %q\n", path)
	}
	file := writeFile(t, "app_test.go", source+example(t, "testing.md", "TestPushHandler")+example(t, "testing.md", "TestExport"))
	test := exec.Command("go", "test", "-vet=off", "-ldflags=-s", "-v", file) // outside the module's folder, so it can use nothing internal
	test.Env = append(os.Environ(), googletest.New(t).Env()[0])               // not its HOME, which has no build cache
	wantText(t, outputOf(t, test), "PASS: TestPushHandler", "PASS: TestExport")
}
