package main

import (
	"encoding/json"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// A run against an application lasts runLength. Its trouble or change comes
// between these two times, and capacity, refusals and queueing count from steadyFrom.
const (
	firstChange  = 15 * time.Second
	steadyFrom   = 25 * time.Second
	secondChange = 35 * time.Second
	runLength    = 45 * time.Second
)

// An application is a model of a server: workers behind a queue. As a real one
// does, it finishes a request whose sender has given up.
type application struct {
	name    string
	backlog int
	workers func(age time.Duration) int
	handler func(*rand.Rand) time.Duration
	// noQueue and perSecond turn the excess away with 429.
	noQueue   bool
	perSecond float64
	// fails, if set, is the status of every reply until firstChange.
	fails int
	// badTenths of the messages always get 422.
	badTenths int
}

func fixed(workers int) func(time.Duration) int { return func(time.Duration) int { return workers } }

func between(least, most time.Duration) func(*rand.Rand) time.Duration {
	return func(r *rand.Rand) time.Duration { return least + time.Duration(r.Int64N(int64(most-least)+1)) }
}

var usual, quick = between(50*time.Millisecond, 200*time.Millisecond), between(5*time.Millisecond, 10*time.Millisecond)

var applications = []application{
	{name: "4 workers, 50 to 200 ms", backlog: 5000, workers: fixed(4), handler: usual},
	{name: "1 worker, 3 s", backlog: 1000, workers: fixed(1), handler: between(3*time.Second, 3*time.Second)},
	{name: "10 workers, 1% a hundred times slower", backlog: 15_000, workers: fixed(10), handler: func(r *rand.Rand) time.Duration {
		if r.IntN(100) == 0 {
			return 2 * time.Second
		}
		return 20 * time.Millisecond
	}},
	{name: "4 workers, then 200, then 4", backlog: 40_000, handler: usual, workers: func(age time.Duration) int {
		if age >= firstChange && age < secondChange {
			return 200
		}
		return 4
	}},
	{name: "2 at a time, else 429", backlog: 1000, workers: fixed(2), handler: usual, noQueue: true},
	{name: "100 a second, else 429", backlog: 6000, workers: fixed(1000), handler: quick, perSecond: 100},
	{name: "2 a second, else 429", backlog: 1000, workers: fixed(1000), handler: quick, perSecond: 2},
	{name: "500 for 15 s", backlog: 2000, workers: fixed(4), handler: usual, fails: http.StatusInternalServerError},
	{name: "503 for 15 s", backlog: 2000, workers: fixed(4), handler: usual, fails: http.StatusServiceUnavailable},
	{name: "422 to 30% of messages", backlog: 5000, workers: fixed(4), handler: usual, badTenths: 3},
}

func (a application) isBad(n int) bool { return n*7%10 < a.badTenths }

// capacity is the work that the application could do from steadyFrom on: in
// requests under a rate limit, and otherwise in seconds of its workers.
func (a application) capacity() (work float64) {
	for age := steadyFrom; age < runLength; age += time.Second {
		if a.perSecond > 0 {
			work += a.perSecond
		} else {
			work += float64(a.workers(age))
		}
	}
	return work
}

// harm is what a sender made of an application in one run.
type harm struct {
	used, refused float64 // shares of the capacity, and of the requests
	repeats       float64 // requests accepted for a message after its first
	deadLetters   float64 // of good messages
	queueing      float64 // the 90th percentile, in seconds
}

// A runningApplication serves pushes at "/", and takes the dead letters at "/dead".
type runningApplication struct {
	application
	order   order
	started time.Time
	limiter *rate.Limiter

	mu                 sync.Mutex
	random             *rand.Rand
	busy               int
	queue              []*queued
	accepted           map[int]bool
	waits              []float64
	work               float64
	requests, refusals int
	harm               harm
}

type queued struct {
	number   int
	isRepeat bool
	since    time.Time
	done     chan struct{}
}

func (a application) start(o order, seed int) *runningApplication {
	return &runningApplication{
		application: a, order: o, started: time.Now(), accepted: map[int]bool{},
		limiter: rate.NewLimiter(rate.Limit(a.perSecond), int(a.perSecond)),
		random:  rand.New(rand.NewPCG(uint64(seed), 0)),
	}
}

func (a *runningApplication) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var push struct{ Message struct{ Data []byte } }
	body, _ := io.ReadAll(r.Body) // a cut body fails below
	err := json.Unmarshal(body, &push)
	n, intact := a.order.numberOf(push.Message.Data)
	if err != nil || !intact {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	request := &queued{number: n, since: time.Now(), done: make(chan struct{})}
	status := a.admit(request, r.URL.Path == "/dead")
	switch status {
	case http.StatusTooManyRequests:
		w.Header().Set("Retry-After", "1")
	case http.StatusOK:
		select {
		case <-request.done:
		case <-r.Context().Done():
		}
	}
	w.WriteHeader(status)
}

// admit returns 200 if it has queued the request.
func (a *runningApplication) admit(request *queued, isLetter bool) (status int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if isLetter {
		if !a.isBad(request.number) {
			a.harm.deadLetters++
		}
		return http.StatusNoContent
	}
	age := time.Since(a.started)
	if age < steadyFrom {
		a.requests, a.refusals = 0, 0
	}
	a.requests++
	switch {
	case a.fails != 0 && age < firstChange:
		return a.fails
	case a.isBad(request.number):
		return http.StatusUnprocessableEntity
	case a.noQueue && a.busy >= a.workers(age), a.perSecond > 0 && !a.limiter.Allow():
		a.refusals++
		return http.StatusTooManyRequests
	}
	request.isRepeat, a.accepted[request.number] = a.accepted[request.number], true
	if request.isRepeat {
		a.harm.repeats++
	}
	a.queue = append(a.queue, request)
	a.dispatch()
	return http.StatusOK
}

func (a *runningApplication) dispatch() {
	for age := time.Since(a.started); len(a.queue) > 0 && a.busy < a.workers(age) && age < runLength; {
		request, takes := a.queue[0], a.handler(a.random)
		a.queue = a.queue[1:]
		a.busy++
		a.count(request, age, takes)
		time.AfterFunc(takes, func() {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.busy--
			close(request.done)
			a.dispatch()
		})
	}
}

func (a *runningApplication) count(request *queued, age, takes time.Duration) {
	if age >= steadyFrom {
		a.waits = append(a.waits, time.Since(request.since).Seconds())
	}
	switch {
	case request.isRepeat:
	case a.perSecond == 0:
		a.work += max(min(age+takes, runLength)-max(age, steadyFrom), 0).Seconds()
	case age >= steadyFrom:
		a.work++
	}
}

func (a *runningApplication) result() harm {
	a.mu.Lock()
	defer a.mu.Unlock()
	h := a.harm
	h.used, h.refused = min(a.work/a.capacity(), 1), float64(a.refusals)/float64(max(a.requests, 1))
	if len(a.waits) > 0 {
		slices.Sort(a.waits)
		h.queueing = a.waits[len(a.waits)*9/10]
	}
	return h
}
