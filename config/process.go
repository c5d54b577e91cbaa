package config

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/internal/netguard"
	"github.com/sidepost/sidepost/internal/textfile"
	"github.com/sidepost/sidepost/internal/units"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/rules/resource"
)

// checkProcess checks the process's own settings, and fills in the defaults
// that depend on other variables.
func (l *loader) checkProcess(others map[string]string) {
	c := l.config
	c.PubSubEmulatorHost, c.StorageEmulatorHost = others["PUBSUB_EMULATOR_HOST"], others["STORAGE_EMULATOR_HOST"]

	if c.Source.Kind == "" {
		l.report("SOURCE", "must be embedded, pubsub, or nats:// or tls:// URLs separated by commas")
	}
	onCloudRun := others["K_SERVICE"] != "" || others["CLOUD_RUN_JOB"] != "" || others["CLOUD_RUN_WORKER_POOL"] != ""
	if onCloudRun && !l.values.has("SOURCE") {
		l.report("SOURCE", "must be set on Cloud Run, whose disk does not outlive the instance: pubsub, nats:// URLs, or embedded to accept the loss")
	}
	l.checkVariableFeatures()
	l.checkProject(others["GOOGLE_CLOUD_PROJECT"])
	l.checkMemory()
	l.checkListeners()
	l.checkSigner()
	l.checkNATS()
	l.checkEndpoints()
	c.Delivery.check(c, l.report)
}

func (l *loader) checkProject(googleCloudProject string) {
	c, setting := l.config, prefix+"PROJECT"
	if c.Project == "" {
		c.Project, setting = googleCloudProject, "GOOGLE_CLOUD_PROJECT"
	}
	if c.Project == "" {
		if l.managed() {
			c.Project = defaultProject
		}
	} else if err := resource.CheckProject(c.Project); err != nil {
		l.faults.Addf(setting, c.Project, "%v", err)
		c.Project = defaultProject // so that no name repeats the fault
	}
}

const (
	defaultMaxMemory = 512 << 20
	minMaxMemory     = 64 << 20
)

func (l *loader) checkMemory() {
	c := l.config
	if c.MaxMemory == 0 {
		container, _ := memlimit.FromCgroup() // zero without a limit, or outside Linux
		c.MaxMemory = cmp.Or(int64(min(container, math.MaxInt)), defaultMaxMemory)
	} else if c.MaxMemory < minMaxMemory {
		l.report("MAX_MEMORY", "must be at least 64MiB, most of which an idle process takes")
	}
}

func (l *loader) checkListeners() {
	c := l.config
	guarded := c.APIToken != "" || c.APITokenFile != ""
	guard := func(name, address string) {
		if host, ok := l.hostOf(name, address); ok && !netguard.IsLoopbackHost(host) && !guarded && !c.AllowAnonymous {
			l.report(name, "is reachable beyond loopback: set %sAPI_TOKEN or %[1]sAPI_TOKEN_FILE, or %[1]sALLOW_ANONYMOUS=true to let anyone in", prefix)
		}
	}
	switch {
	case c.Emulator: // whoever chose its address chose to do without a token
		l.hostOf("API_ADDRESS", c.APIAddress)
	case c.Source.Has(capability.API):
		guard("API_ADDRESS", c.APIAddress)
	default:
		c.APIAddress = ""
	}
	l.hostOf("HEALTH_ADDRESS", c.HealthAddress)
	guard("ADMIN_ADDRESS", c.AdminAddress)

	if guarded {
		l.noEffect("every caller must show a token", "ALLOW_ANONYMOUS")
	}
	if err := auth.CheckToken(c.APIToken); err != nil {
		l.report("API_TOKEN", "%v", err)
	}
	if c.APITokenFile != "" {
		l.readTokens()
	}
	checkKeyPair("TLS_CERT_FILE", c.TLSCertFile, "TLS_KEY_FILE", c.TLSKeyFile, l.report)
}

func (l *loader) readTokens() {
	c := l.config
	text, err := textfile.Read(c.APITokenFile)
	if err != nil {
		err = errors.New(unreadable(err))
	} else {
		c.fileCallers, err = auth.ParseTokens(text)
	}
	// A command needs only one token, and is what finds out that the sidecar has refused the file.
	if err != nil && (!l.forCommand || c.TokenFor(auth.Admin) == "") {
		l.report("API_TOKEN_FILE", "%v", err)
	}
}

// hostOf checks an address and returns its host.
func (l *loader) hostOf(name, address string) (string, bool) {
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		l.report(name, "must be HOST:PORT or :PORT, with a port from 0 to 65535")
	}
	return host, err == nil
}

func (l *loader) checkSigner() {
	c := l.config
	if c.OIDCSigner == "" {
		c.OIDCSigner = SignerLocal
		if !l.managed() && c.PubSubEmulatorHost == "" { // Google is the upstream
			c.OIDCSigner = SignerGoogle
		}
	}
	if c.OIDCSigner == SignerGoogle {
		l.noEffect("Google signs the tokens unless "+prefix+"OIDC_SIGNER=local", "OIDC_ISSUER", "OIDC_KEY_FILE")
	}
	if c.OIDCIssuer != "" {
		if _, err := auth.ParseIssuerURL(c.OIDCIssuer); err != nil {
			l.report("OIDC_ISSUER", "%v", err)
		}
	}
	checkFile("OIDC_KEY_FILE", c.OIDCKeyFile, l.report)
}

// checkUnused faults the settings of destinations that nothing declares, unless
// the API can add one later.
func (l *loader) checkUnused() {
	// On an upstream, a subscription without a destination is a fault already, and may be what a setting is for.
	incomplete := len(l.config.Subscriptions) == 0 ||
		slices.ContainsFunc(l.config.Subscriptions, func(s Subscription) bool { return !rules.HasDestination(s.Subscription) })
	if l.config.Source.Has(capability.API) || incomplete {
		return
	}
	unless := func(used func(Subscription) bool, reason string, names ...string) {
		if !slices.ContainsFunc(l.config.Subscriptions, used) {
			l.noEffect(reason, names...)
		}
	}
	for _, v := range deliveryVariables {
		if use := l.deliveryUse(v.name); use.applies != nil {
			unless(use.applies, "no subscription "+use.what, v.name)
		}
	}
	unless(pushes.applies, "no subscription pushes", "PUSH_ALLOW_HTTP")
	unless(func(s Subscription) bool { return s.GetPushConfig().GetOidcToken() != nil },
		"no subscription has a service account for its pushes", "OIDC_SIGNER", "OIDC_ISSUER", "OIDC_KEY_FILE")
	unless(func(s Subscription) bool { return s.BigqueryConfig != nil },
		"no subscription exports to BigQuery", "BIGQUERY_DIR", "BIGQUERY_EMULATOR_HOST", "BIGQUERY_ENDPOINT")
	unless(func(s Subscription) bool { return s.CloudStorageConfig != nil },
		"no subscription exports to Cloud Storage", "CLOUD_STORAGE_DIR", "CLOUD_STORAGE_ENDPOINT")
}

func (d Delivery) check(c *Config, report reporter) {
	if reason := c.Source.Kind.WhyNot(capability.ExactlyOnceExport); reason != "" && d.ExportGuarantee == ExactlyOnce {
		report("EXPORT_GUARANTEE", "cannot be given on this source, as %s; remove it, or use the embedded broker", reason)
	}
	if d.MaxExtension < time.Second {
		report("MAX_EXTENSION", "must be at least 1s")
	} else if d.PushTimeout > d.MaxExtension {
		report("PUSH_TIMEOUT", "must not exceed the maximum extension, %s; raise %sMAX_EXTENSION too", units.FormatDuration(d.MaxExtension), prefix)
	}
	extension := func(name string, value time.Duration) {
		if value != 0 && !rules.AckDeadlines.Contains(value) {
			report(name, "must be %v", rules.AckDeadlines)
		}
	}
	extension("MIN_DURATION_PER_ACK_EXTENSION", d.MinDurationPerAckExtension)
	extension("MAX_DURATION_PER_ACK_EXTENSION", d.MaxDurationPerAckExtension)
	if most := d.MaxDurationPerAckExtension; most >= rules.AckDeadlines.Min && d.MinDurationPerAckExtension > most {
		report("MIN_DURATION_PER_ACK_EXTENSION", "must not exceed the maximum duration per extension, %s", units.FormatDuration(most))
	}
	if most := d.PushMaxConcurrency; most > 0 && d.PushMinConcurrency > most {
		report("PUSH_MIN_CONCURRENCY", "must not exceed the maximum concurrency, %d", most)
	}
	if d.PushReadyURL != "" {
		if err := c.Rules().CheckURL(d.PushReadyURL); err != nil {
			report("PUSH_READY_URL", "%v", err)
		}
	}
	if len(d.NATSStream) > 255 || strings.ContainsAny(d.NATSStream, ".*>/\\ \t\r\n") {
		report("NATS_STREAM", "must be a stream's name, not a subject: up to 255 bytes, without white space or any of . * > / \\")
	}
	checkFile("PUSH_CA_FILE", d.PushCAFile, report)
	checkKeyPair("PUSH_CERT_FILE", d.PushCertFile, "PUSH_KEY_FILE", d.PushKeyFile, report)
}

func checkKeyPair(certName, cert, keyName, key string, report reporter) {
	switch {
	case cert == "" && key != "":
		report(certName, "is required with a key file")
	case cert != "" && key == "":
		report(keyName, "is required with a certificate file")
	}
	checkFile(certName, cert, report)
	checkFile(keyName, key, report)
}

func checkFile(name, path string, report reporter) {
	if path == "" {
		return
	}
	if info, err := os.Stat(path); err != nil {
		report(name, "%s", unreadable(err))
	} else if info.IsDir() {
		report(name, "must be a file, not a folder")
	}
}

// unreadable words a failure to read a file whose path the fault already shows.
func unreadable(err error) string {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return "must be a readable file: " + err.Error()
}
