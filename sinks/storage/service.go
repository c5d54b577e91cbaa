package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	gauth "cloud.google.com/go/auth"
	"cloud.google.com/go/auth/httptransport"
	gcs "cloud.google.com/go/storage"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/internal/redact"
	"github.com/sidepost/sidepost/proxy"
)

const (
	// Each request of an upload has this long, and this many attempts.
	requestTimeout = time.Minute
	maxAttempts    = 6
	probeTimeout   = 20 * time.Second
)

// A service is a bucket behind Cloud Storage's JSON API.
type service struct {
	bucket, account string
	origin          url.URL
	anonymous       bool
	transport       *http.Transport
	timeout         time.Duration
	backoff         gax.Backoff

	mu      sync.Mutex
	clients *clients
}

// clients share credentials and connections.
type clients struct {
	http    *http.Client
	storage *gcs.Client
}

func newService(opts Options) (*service, error) {
	s := &service{
		bucket:    opts.Config.GetBucket(),
		account:   opts.Config.GetServiceAccountEmail(),
		origin:    url.URL{Scheme: "https", Host: cmp.Or(strings.TrimSuffix(opts.Endpoint, ":443"), "storage.googleapis.com")},
		transport: http.DefaultTransport.(*http.Transport).Clone(),
		timeout:   requestTimeout,
		backoff:   gax.Backoff{Initial: 500 * time.Millisecond, Max: 8 * time.Second, Multiplier: 2},
	}
	if host := opts.EmulatorHost; host != "" {
		if !strings.Contains(host, "://") {
			host = "http://" + host
		}
		u, err := url.Parse(host)
		if err != nil || u.Host == "" {
			return nil, fmt.Errorf("STORAGE_EMULATOR_HOST is %q; it must be HOST:PORT or a URL", redact.URL(opts.EmulatorHost))
		}
		s.origin, s.anonymous = url.URL{Scheme: u.Scheme, Host: u.Host}, true
	}
	return s, nil
}

func (s *service) close() { s.transport.CloseIdleConnections() }

// connect finds the credentials, on each call until it succeeds.
func (s *service) connect() (*clients, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clients != nil {
		return s.clients, nil
	}
	client := &http.Client{Transport: s.transport}
	if !s.anonymous {
		credentials, err := auth.GoogleCredentials(s.account)
		if err != nil {
			return nil, outage(proxy.StatePermissionDenied, "find credentials for bucket %s: %w", s.bucket, err)
		}
		client, err = httptransport.NewClient(&httptransport.Options{Credentials: credentials, BaseRoundTripper: s.transport, DisableTelemetry: true})
		if err != nil {
			return nil, s.outage(err)
		}
	}
	client.Timeout = s.timeout
	// The HTTP client authenticates, so the library must not search for credentials.
	storage, err := gcs.NewClient(context.Background(),
		option.WithHTTPClient(client), option.WithoutAuthentication(), option.WithEndpoint(s.origin.String()+"/storage/v1/"))
	if err != nil {
		return nil, s.outage(err)
	}
	s.clients = &clients{http: client, storage: storage}
	return s.clients, nil
}

// probe starts a resumable upload and cancels it, which the library cannot do.
// Unlike reading the bucket's metadata, that needs only the right to create objects.
func (s *service) probe(ctx context.Context, name string) error {
	c, err := s.connect()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	query := url.Values{"uploadType": {"resumable"}, "name": {name}, "ifGenerationMatch": {"0"}}
	header, err := c.call(ctx, http.MethodPost, s.origin.String()+"/upload/storage/v1/b/"+url.PathEscape(s.bucket)+"/o?"+query.Encode())
	if err != nil {
		return s.outage(err)
	}
	_, _ = c.call(ctx, http.MethodDelete, header.Get("Location")) // a session left open expires
	return nil
}

func (c *clients) call(ctx context.Context, method, address string) (http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	reply, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	return reply.Header, googleapi.CheckResponse(reply)
}

// store leaves the checksum to the library, which sends it with the last
// request so that Cloud Storage refuses a damaged object.
func (s *service) store(ctx context.Context, o object) error {
	c, err := s.connect()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // the only way to abandon a Writer

	var resent atomic.Bool
	shouldRetry := func(err error) bool {
		retry := gcs.ShouldRetry(err)
		if retry {
			resent.Store(true)
		}
		return retry
	}
	w := c.storage.Bucket(s.bucket).Object(o.name).
		If(gcs.Conditions{DoesNotExist: true}).
		Retryer(gcs.WithErrorFunc(shouldRetry), gcs.WithMaxAttempts(maxAttempts), gcs.WithBackoff(s.backoff)).
		NewWriter(ctx)
	w.ContentType = o.contentType
	w.ChunkSize = cmp.Or(o.maxSize, chunkSize) // allocated whole for each file
	w.ChunkRetryDeadline = 2 * s.timeout
	if _, err := o.content.WriteTo(w); err != nil {
		return s.outage(err)
	}
	if err = w.Close(); err != nil {
		err = s.outage(err)
	}
	// Names are unique, so an object in the way of a resent request is this one.
	if errors.Is(err, errExists) && resent.Load() {
		return nil
	}
	return err
}

// outage gives err its state and remedy.
func (s *service) outage(err error) error {
	// An upload's URL is all that it takes to write the object.
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	if tokenRefused(err) {
		return outage(proxy.StatePermissionDenied, "get a token for bucket %s: %s; check the credentials, which need roles/iam.serviceAccountTokenCreator to act as another account", s.bucket, oneLine(err.Error()))
	}
	refusal, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return fmt.Errorf("write to bucket %s: %w", s.bucket, err)
	}
	reason := strings.TrimSuffix(oneLine(cmp.Or(refusal.Message, http.StatusText(refusal.Code))), ".")
	switch {
	case strings.Contains(strings.ToLower(reason), "requester pays"):
		return outage(proxy.StatePermissionDenied, "bucket %s has Requester Pays on; turn it off with `gcloud storage buckets update gs://%[1]s --no-requester-pays`", s.bucket)
	case refusal.Code == http.StatusPreconditionFailed && !strings.Contains(strings.ToLower(reason), "constraint"): // else an organization policy
		return fmt.Errorf("write to bucket %s: %w", s.bucket, errExists)
	case refusal.Code == http.StatusNotFound:
		return outage(proxy.StateNotFound, "bucket %s does not exist; create it with `gcloud storage buckets create gs://%[1]s`", s.bucket)
	case refusal.Code == http.StatusUnauthorized || refusal.Code == http.StatusForbidden:
		return outage(proxy.StatePermissionDenied, "write to bucket %s: %s; %s needs roles/storage.objectCreator on it", s.bucket, reason, cmp.Or(s.account, "the default account"))
	default:
		return fmt.Errorf("write to bucket %s: HTTP %d: %s", s.bucket, refusal.Code, reason)
	}
}

// tokenRefused also reads the text, since impersonation's errors have no type.
func tokenRefused(err error) bool {
	failed, ok := errors.AsType[*gauth.Error](err)
	return ok && !failed.Temporary() || strings.Contains(err.Error(), ": status code 40")
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
