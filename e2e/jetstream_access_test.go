package e2e

import (
	"crypto/tls"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/sidepost/sidepost/internal/standin/natstest"
)

func TestJetStreamPasswordWorksAndStaysOutOfTheLog(t *testing.T) {
	t.Parallel()
	cluster := natstest.Start(t, 1, func(o *server.Options) { o.Username, o.Password = "shop", "hunter2" })
	as := func(user string) string { return strings.Replace(sourceOf(cluster), "://", "://"+user+"@", 1) }
	app := serve(t, accept)
	p := start(t, as("shop:hunter2"), app.variable())
	p.client().publish("hi")
	app.wantExactly("hi")
	p.stop()

	refused := execute(t, []string{as("shop:hunter3"), app.variable()}, "")
	if refused.code != 1 {
		t.Errorf("a wrong password gave exit code %d", refused.code)
	}
	wantText(t, strings.ToLower(refused.stderr), "authorization")
	if log := p.log.String() + refused.stderr; strings.Contains(log, "hunter") {
		t.Errorf("a password is in the log:\n%s", log)
	}
}

func TestJetStreamOverTLSWithAClientCertificate(t *testing.T) {
	t.Parallel()
	certified := serveTLS(t, accept)
	cluster := natstest.Start(t, 1, func(o *server.Options) {
		o.TLSConfig = &tls.Config{Certificates: certified.TLS.Certificates, ClientAuth: tls.RequireAnyClientCert}
	})
	app := serve(t, accept)
	env := []string{sourceOf(cluster), app.variable()}
	trust := "SIDEPOST_NATS_CA_FILE=" + certified.certificateFile()
	identity := []string{"SIDEPOST_NATS_CERT_FILE=" + certified.certificateFile(), "SIDEPOST_NATS_KEY_FILE=" + certified.keyFile()}

	execute(t, slices.Concat(env, identity), "").wantFault(t, "certificate", "SIDEPOST_NATS_")
	execute(t, append(env, trust), "").wantFault(t, "tls", "SIDEPOST_NATS_")
	start(t, append(slices.Concat(env, identity), trust)...).client().publish("hi")
	app.wantExactly("hi")
}

// A natsIdentity is an operator, an account or a user.
type natsIdentity struct {
	nkeys.KeyPair
	public string
}

func newNATSIdentity(t *testing.T, kind nkeys.PrefixByte) natsIdentity {
	t.Helper()
	pair, err := nkeys.CreatePair(kind)
	must(t, err)
	public, err := pair.PublicKey()
	must(t, err)
	return natsIdentity{pair, public}
}

func (id natsIdentity) sign(t *testing.T, claims jwt.Claims) string {
	t.Helper()
	token, err := claims.Encode(id)
	must(t, err)
	return token
}

// credentialsFile returns the variable that makes a sidecar a new user of this account.
func (id natsIdentity) credentialsFile(t *testing.T) string {
	t.Helper()
	user := newNATSIdentity(t, nkeys.PrefixByteUser)
	seed, err := user.Seed()
	must(t, err)
	text, err := jwt.FormatUserConfig(id.sign(t, jwt.NewUserClaims(user.public)), seed)
	must(t, err)
	return "SIDEPOST_NATS_CREDENTIALS_FILE=" + writeFile(t, "user.creds", string(text))
}

func TestJetStreamWithACredentialsFile(t *testing.T) {
	t.Parallel()
	operator := newNATSIdentity(t, nkeys.PrefixByteOperator)
	system, shop := newNATSIdentity(t, nkeys.PrefixByteAccount), newNATSIdentity(t, nkeys.PrefixByteAccount)
	withJetStream := jwt.NewAccountClaims(shop.public)
	withJetStream.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit}
	accounts := new(server.MemAccResolver)
	must(t, accounts.Store(system.public, operator.sign(t, jwt.NewAccountClaims(system.public))))
	must(t, accounts.Store(shop.public, operator.sign(t, withJetStream)))
	cluster := natstest.Start(t, 1, func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver, o.SystemAccount = []string{operator.public}, accounts, system.public
	})
	app := serve(t, accept)
	env := []string{sourceOf(cluster), app.variable()}

	stranger := newNATSIdentity(t, nkeys.PrefixByteAccount)
	execute(t, append(env, stranger.credentialsFile(t)), "").wantFault(t, "Authorization", "SIDEPOST_NATS_")
	start(t, append(env, shop.credentialsFile(t))...).client().publish("hi")
	app.wantExactly("hi")
}
