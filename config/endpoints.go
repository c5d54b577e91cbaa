package config

import (
	"cmp"
	"net"
	"net/url"
	"strings"
)

// checkEndpoints checks the settings that say where Google's services are, of which each service takes one.
func (l *loader) checkEndpoints() {
	c := l.config
	l.endpoint("PUBSUB_ENDPOINT", &c.PubSubEndpoint)
	l.endpoint("BIGQUERY_ENDPOINT", &c.BigQueryEndpoint)
	l.endpoint("CLOUD_STORAGE_ENDPOINT", &c.CloudStorageEndpoint)
	if c.PubSubEmulatorHost != "" {
		l.noEffect("PUBSUB_EMULATOR_HOST is set", "PUBSUB_ENDPOINT")
	}
	if c.BigQueryDir != "" {
		l.noEffect(prefix+"BIGQUERY_DIR takes the rows", "BIGQUERY_EMULATOR_HOST", "BIGQUERY_ENDPOINT")
	} else if c.BigQueryEmulatorHost != "" {
		l.hostOf("BIGQUERY_EMULATOR_HOST", c.BigQueryEmulatorHost)
		l.noEffect(prefix+"BIGQUERY_EMULATOR_HOST takes the rows", "BIGQUERY_ENDPOINT")
	}
	if c.CloudStorageDir != "" {
		l.noEffect(prefix+"CLOUD_STORAGE_DIR takes the files", "CLOUD_STORAGE_ENDPOINT")
	} else if c.StorageEmulatorHost != "" {
		l.noEffect("STORAGE_EMULATOR_HOST is set", "CLOUD_STORAGE_ENDPOINT")
	}
}

// endpoint makes HOST:PORT of an endpoint, which Google's documentation writes in several ways.
func (l *loader) endpoint(name string, value *string) {
	if *value == "" {
		return
	}
	text := *value
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || strings.Trim(u.Path, "/") != "" {
		l.report(name, "must be HOST, HOST:PORT or https://HOST, since credentials are sent there")
		return
	}
	*value = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443"))
	l.hostOf(name, *value)
}
