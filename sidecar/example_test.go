package sidecar_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/sidecar"
)

func ExampleStart() {
	received := make(chan []byte, 1)
	app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received <- body
	}))
	defer app.Close()
	dir, err := os.MkdirTemp("", "sidepost")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	ctx := context.Background()
	sidepost, err := sidecar.Start(ctx, sidecar.Options{
		Log: slog.New(slog.DiscardHandler),
		Environ: []string{
			"SIDEPOST_DATA_DIR=" + dir,
			"SIDEPOST_PUSH_ENDPOINT=" + app.URL,
			"SIDEPOST_PUSH_NO_WRAPPER=true",
			"SIDEPOST_API_ADDRESS=127.0.0.1:0",
			"SIDEPOST_HEALTH_ADDRESS=127.0.0.1:0",
			"SIDEPOST_ADMIN_ADDRESS=127.0.0.1:0",
		},
	})
	if err != nil {
		panic(err)
	}
	if _, err := sidepost.Publish(ctx, "events", &pubsubpb.PubsubMessage{Data: []byte("hello")}); err != nil {
		panic(err)
	}
	fmt.Printf("%s\n", <-received)
	if err := sidepost.Stop(); err != nil {
		panic(err)
	}
	// Output: hello
}
