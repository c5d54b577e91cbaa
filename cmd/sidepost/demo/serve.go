package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const (
	tick = 200 * time.Millisecond
	// scarceItem is refused scarceRefusals times, which makes it a dead letter that a redrive delivers.
	scarceItem     = "samovar"
	scarceRefusals = 5
)

// Serve runs the product on a stream of orders, some of which fail, until ctx
// ends or the product is told to quit.
func Serve(ctx context.Context, out, logs io.Writer) error {
	return inTemporaryFolder(func(dir string) error {
		app := &warehouse{refusals: map[string]int{}}
		app.server = httptest.NewServer(app)
		defer app.server.Close()
		sales, err := newTable(dir)
		if err != nil {
			return err
		}
		archive := bucket{filepath.Join(dir, "buckets"), 50}
		return withSidecar(ctx, dir, logs, []declaration{app, sales, archive}, func(r *run) error {
			fmt.Fprintf(out, "Console: http://%s/\nPub/Sub API: %s, topic %s\n\n", r.sidecar.AdminAddress(), r.sidecar.APIAddress(), topic)
			fmt.Fprint(out, "Sample orders flow to an application, a table and a bucket, and a few fail.\n",
				"Open orders-app to see why, and redrive its dead letters. Ctrl-C stops and removes everything.\n")
			return r.trade(ctx)
		})
	})
}

// trade publishes orders at a rate that rises and falls.
func (r *run) trade(ctx context.Context) error {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for id, ticks := 1000, 0.0; ; ticks++ {
		batch := make([]string, 3+int(2*math.Sin(ticks/15))+rand.IntN(2))
		for i := range batch {
			batch[i] = sampleOrder(id)
			id++
		}
		_, err := r.publish(ctx, batch)
		select {
		case <-ctx.Done():
			return nil
		case <-r.sidecar.Done():
			return nil
		case <-ticker.C:
		}
		if err != nil {
			return fmt.Errorf("publish the orders: %w", err)
		}
	}
}

func sampleOrder(id int) string {
	items := []string{"kettle", "teapot", "mug", "spoon", "tray"}
	item, quantity := items[rand.IntN(len(items))], fmt.Sprint(1+rand.IntN(6))
	switch id % 200 {
	case 0:
		item = scarceItem
	case 100:
		quantity = `"a dozen"`
	}
	return fmt.Sprintf(`{"id":%d,"item":%q,"quantity":%s,"total":%.2f}`, id, item, quantity, 5+60*rand.Float64())
}

// A warehouse is an application that is slow to find one item.
type warehouse struct {
	server   *httptest.Server
	mu       sync.Mutex
	refusals map[string]int // by order
}

func (w *warehouse) subscription() string {
	return fmt.Sprintf("{name: orders-app, topic: orders, pushConfig: {pushEndpoint: %q}, "+
		"deadLetterPolicy: {deadLetterTopic: orders-refused, maxDeliveryAttempts: %d}}", w.server.URL+"/orders", scarceRefusals)
}

func (*warehouse) variables() []string { return nil }

func (w *warehouse) ServeHTTP(reply http.ResponseWriter, r *http.Request) {
	var envelope struct{ Message struct{ Data []byte } }
	if err := json.NewDecoder(r.Body).Decode(&envelope); err != nil {
		http.Error(reply, err.Error(), http.StatusBadRequest)
		return
	}
	order := string(envelope.Message.Data)
	w.mu.Lock()
	defer w.mu.Unlock()
	if strings.Contains(order, scarceItem) && w.refusals[order] < scarceRefusals {
		w.refusals[order]++
		http.Error(reply, scarceItem+" is out of stock", http.StatusConflict)
		return
	}
	delete(w.refusals, order)
	reply.WriteHeader(http.StatusNoContent)
}
