package e2e

import (
	"context"
	"flag"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"runtime"
	"slices"
	"testing"

	"cloud.google.com/go/pubsub/v2"
	"cloud.google.com/go/storage"
	"google.golang.org/api/bigquery/v2"
	"google.golang.org/api/option"

	"github.com/sidepost/sidepost/internal/standin/bigquerytest"
	"github.com/sidepost/sidepost/internal/standin/googletest"
)

var (
	googleProject = flag.String("google.project", "", "run TestGoogle in this project, with your Application Default Credentials")
	googleDataset = flag.String("google.dataset", "", "an existing dataset of that project")
	googleBucket  = flag.String("google.bucket", "", "an existing bucket")
)

// A cloud is a Google project, or stand-ins for its services.
type cloud struct {
	t                        *testing.T
	project, dataset, bucket string
	pubsub                   *pubsub.Client
	bigquery                 *bigquery.Service
	storage                  *storage.Client
	deletions                []func() error

	// The variables that make Sidepost use it:
	env                               []string
	bigqueryEndpoint, storageEndpoint string
}

func newCloud(t *testing.T) *cloud {
	c := &cloud{
		t: t, env: []string{"SIDEPOST_SOURCE=pubsub", "SIDEPOST_API_ADDRESS="},
		bigqueryEndpoint: "SIDEPOST_BIGQUERY_ENDPOINT=", storageEndpoint: "SIDEPOST_CLOUD_STORAGE_ENDPOINT=",
	}
	var bigqueryOptions, storageOptions []option.ClientOption
	if *googleProject == "" {
		bigqueryOptions, storageOptions = c.useStandIns()
	} else {
		c.useGoogle()
	}
	var err error
	c.bigquery, err = bigquery.NewService(context.Background(), bigqueryOptions...)
	must(t, err)
	c.storage, err = storage.NewClient(context.Background(), append(storageOptions, storage.WithJSONReads())...)
	must(t, err)
	t.Cleanup(func() { _ = c.storage.Close() })
	return c
}

// created notes how to delete something. A Cleanup would be too late for a stand-in.
func (c *cloud) created(deletion func() error) { c.deletions = append(c.deletions, deletion) }

func (c *cloud) deleteCreated() {
	for _, deletion := range slices.Backward(c.deletions) {
		if err := deletion(); err != nil {
			c.t.Error(err)
		}
	}
}

func (c *cloud) useGoogle() {
	c.project, c.dataset, c.bucket = *googleProject, *googleDataset, *googleBucket
	if c.dataset == "" || c.bucket == "" {
		c.t.Fatal("-google.project needs -google.dataset and -google.bucket")
	}
	for _, name := range []string{"GOOGLE_APPLICATION_CREDENTIALS", "GCE_METADATA_HOST", "HOME", "APPDATA", "HTTPS_PROXY"} {
		c.env = append(c.env, name+"="+os.Getenv(name))
	}
	var err error
	c.pubsub, err = pubsub.NewClient(context.Background(), c.project)
	must(c.t, err)
	c.t.Cleanup(func() { _ = c.pubsub.Close() })
}

// useStandIns makes Sidepost reach them as it would Google: over TLS and with credentials.
func (c *cloud) useStandIns() (bigqueryOptions, storageOptions []option.ClientOption) {
	t := c.t
	if runtime.GOOS != "linux" {
		t.Skip("only on Linux does SSL_CERT_FILE replace the system's certificates")
	}
	upstream, tables, bucket := start(t), bigquerytest.Start(t), newBucket(t)
	queries := httptest.NewServer(tables.REST())
	t.Cleanup(queries.Close)
	c.project, c.dataset, c.bucket, c.pubsub = "shop", "sales", bucketName, upstream.client().Client

	front := frontOf(t, upstream.API, true)
	c.env = append(c.env, "SIDEPOST_PUBSUB_ENDPOINT="+front.URL, "SSL_CERT_FILE="+writePEM(t, "CERTIFICATE", front.Certificate().Raw))
	c.bigqueryEndpoint += frontOf(t, tables.Address(), true).URL
	c.storageEndpoint += frontOf(t, bucket.Address(), false).URL
	at := func(url string) []option.ClientOption {
		return []option.ClientOption{option.WithEndpoint(url), option.WithHTTPClient(queries.Client())}
	}
	return at(queries.URL), at("http://" + bucket.Address() + "/storage/v1/")
}

// frontOf serves a stand-in over TLS, to callers with the metadata server's token.
func frontOf(t *testing.T, address string, grpc bool) *httptest.Server {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(grpc)
	transport.Protocols.SetHTTP1(!grpc)
	forward := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: address}) },
		Transport: transport, FlushInterval: -1,
		ErrorLog: log.New(io.Discard, "", 0), // it reports every stream that its client ends
	}
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if given := r.Header.Get("Authorization"); given != "Bearer "+googletest.AccessToken(googletest.Account) {
			t.Errorf("%s came with the authorization %q", r.URL, given)
		}
		forward.ServeHTTP(w, r)
	}))
	front.EnableHTTP2 = true
	front.StartTLS()
	t.Cleanup(front.Close)
	return front
}
