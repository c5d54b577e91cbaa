package rules

import (
	"errors"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/internal/netguard"
	"github.com/sidepost/sidepost/internal/redact"
	"github.com/sidepost/sidepost/rules/filename"
	"github.com/sidepost/sidepost/rules/resource"
)

// Google's defaults and limits for Cloud Storage files.
const (
	defaultFileDuration = 5 * time.Minute
	minFileBytes        = 1000
	maxFileBytes        = 10 << 30
	minFileMessages     = 1000
)

var (
	fileDurations = Range{time.Minute, 10 * time.Minute}

	bucketPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]$`)
	emailPattern  = regexp.MustCompile(`^[\w.+-]+@[\w.-]+$`)
)

func (v *validator) destination(s *pubsubpb.Subscription) {
	const onlyOne = "a subscription has one destination: push, BigQuery or Cloud Storage"
	pushes := s.GetPushConfig().GetPushEndpoint() != ""
	if pushes {
		v.push(s.PushConfig)
	} else {
		s.PushConfig = &pubsubpb.PushConfig{}
	}
	if config := s.BigqueryConfig; config != nil {
		if pushes {
			v.Addf("bigquery_config.table", config.Table, onlyOne)
		}
		v.bigQuery(config)
	}
	if config := s.CloudStorageConfig; config != nil {
		if pushes || s.BigqueryConfig != nil {
			v.Addf("cloud_storage_config.bucket", config.Bucket, onlyOne)
		}
		v.cloudStorage(config)
	}
	v.unsupported(s, "bigtable_config")
}

func (v *validator) push(config *pubsubpb.PushConfig) {
	if err := v.CheckURL(config.PushEndpoint); err != nil {
		v.Addf("push_config.push_endpoint", redact.URL(config.PushEndpoint), "%v", err)
	}
	for key, version := range config.Attributes {
		if key != pushVersion || version != "v1" && version != "v1beta2" {
			v.Addf("push_config.attributes", key, "may hold only x-goog-version, set to v1 or v1beta2")
		}
	}
	if token := config.GetOidcToken(); token != nil {
		const path = "push_config.oidc_token.service_account_email"
		if token.ServiceAccountEmail == "" {
			v.Addf(path, "", "is required for a token")
		}
		v.email(path, token.ServiceAccountEmail)
	}
}

const pushVersion = "x-goog-version"

// FillPushVersion gives a push endpoint the attribute that Google documents as always returned.
func FillPushVersion(config *pubsubpb.PushConfig) {
	if config.GetPushEndpoint() != "" && len(config.Attributes) == 0 {
		config.Attributes = map[string]string{pushVersion: "v1"}
	}
}

// CheckURL checks a URL that Sidepost will call. The sink checks what a name
// resolves to when it dials.
func (o Options) CheckURL(raw string) error {
	u, err := url.Parse(raw)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" {
		return errors.New("must be a URL that starts with https://, or with http:// on loopback")
	}
	if u.Port() != "" {
		if port, err := strconv.ParseUint(u.Port(), 10, 16); err != nil || port == 0 {
			return errors.New("must have a port from 1 to 65535")
		}
	}
	if addr, err := netip.ParseAddr(u.Hostname()); err == nil && netguard.Forbidden(addr) {
		return errors.New("must not be a link-local or cloud metadata address")
	}
	if u.Scheme == "http" && !o.AllowHTTP && !netguard.IsLoopbackHost(u.Hostname()) {
		return errors.New("must use https:// beyond loopback, unless SIDEPOST_PUSH_ALLOW_HTTP=true")
	}
	return nil
}

func (v *validator) bigQuery(config *pubsubpb.BigQueryConfig) {
	if _, err := resource.ParseTable(config.Table); err != nil { // it keeps its spelling, which Terraform compares
		v.Addf("bigquery_config.table", config.Table, "%v", err)
	}
	if config.UseTopicSchema && config.UseTableSchema {
		v.Addf("bigquery_config.use_table_schema", "true", "excludes using the topic's schema; choose one")
	}
	v.email("bigquery_config.service_account_email", config.ServiceAccountEmail)
	config.State = pubsubpb.BigQueryConfig_ACTIVE
}

func (v *validator) cloudStorage(config *pubsubpb.CloudStorageConfig) {
	const path = "cloud_storage_config."
	if !bucketPattern.MatchString(config.Bucket) {
		v.Addf(path+"bucket", config.Bucket, "must be a bucket's name without gs://: 3 to 222 lower-case letters, digits or any of -_. with a letter or digit at each end")
	}
	_, err := filename.New(config.FilenamePrefix, config.FilenameDatetimeFormat, config.FilenameSuffix)
	if bad, ok := errors.AsType[*filename.Error](err); ok {
		v.Addf(path+string(bad.Part), bad.Value, "%s", bad.Reason)
	}
	if config.OutputFormat == nil {
		config.OutputFormat = &pubsubpb.CloudStorageConfig_TextConfig_{TextConfig: &pubsubpb.CloudStorageConfig_TextConfig{}}
	}
	if config.MaxDuration == nil {
		config.MaxDuration = durationpb.New(defaultFileDuration)
	}
	v.duration(path+"max_duration", config.MaxDuration, fileDurations)
	if n := config.MaxBytes; n != 0 && (n < minFileBytes || n > maxFileBytes) {
		v.Addf(path+"max_bytes", strconv.FormatInt(n, 10), "must be from 1KB to 10GiB")
	}
	if n := config.MaxMessages; n != 0 && n < minFileMessages {
		v.Addf(path+"max_messages", strconv.FormatInt(n, 10), "must be at least %d", minFileMessages)
	}
	v.email(path+"service_account_email", config.ServiceAccountEmail)
	config.State = pubsubpb.CloudStorageConfig_ACTIVE
}

func (v *validator) email(path, email string) {
	if email != "" && !emailPattern.MatchString(email) {
		v.Addf(path, email, "must be a service account's email address")
	}
}
