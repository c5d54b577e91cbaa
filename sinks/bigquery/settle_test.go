package bigquery

import (
	"errors"
	"runtime"
	"testing"

	"github.com/sidepost/sidepost/internal/standin/bigquerytest"
	"github.com/sidepost/sidepost/proxy"
)

func TestOneStreamOutlastsRefusalsLostRepliesAndNewColumns(t *testing.T) {
	sink, server := start(t, "n INT64")
	sink.maxMisfitAge = 0
	server.RefuseRows(func(r bigquerytest.Row) string { return map[bool]string{true: "no zeros"}[r["n"] == int64(0)] })
	send := func(payloads ...string) error {
		_, err := sendNamed(t, sink, true, payloads...)
		return err
	}
	must(t, send(`{"n":1}`))
	_ = wantRefused(t, send(`{"n":2}`, `{"n":0}`), "no zeros")
	server.Inject(bigquerytest.Fault{LosesReply: true})
	must(t, send(`{"n":2}`))
	server.DropStreams()
	must(t, send(`{"n":3}`))
	server.DropStreams()
	server.SetTable(tableName, bigquerytest.Columns("n INT64, more BOOL")...)
	must(t, send(`{"n":4,"more":true}`))
	wantRows(t, server, `{"n":1} {"n":2} {"n":3} {"more":true,"n":4}`)
	if n := server.Stats().Created; n != 1 {
		t.Errorf("%d streams were created, want 1", n)
	}
}

func TestAppendThatComesLateLandsOnlyBeforeItIsSettled(t *testing.T) {
	for early, want := range map[bool]string{true: `{"n":1} {"n":2}`, false: `{"n":2}`} {
		sink, server := start(t, "n INT64")
		late := make(chan struct{})
		arrive := func() {
			for close(late); server.Stats().Late < 2; {
				runtime.Gosched()
			}
		}
		server.Inject(bigquerytest.Fault{Late: late}, bigquerytest.Fault{Late: late})
		name, err := sendNamed(t, sink, true, `{"n":1}`)
		if wantState(t, err, proxy.StateUnavailable); errors.Is(err, proxy.ErrNoEffect) {
			t.Fatalf("%v, though it may yet land", err)
		}
		if early {
			arrive()
			wantLanded(t, sink, name, proxy.AllLanded)
		} else {
			wantLanded(t, sink, name, 0)
			arrive()
		}
		_, err = sendNamed(t, sink, true, `{"n":2}`)
		must(t, err)
		wantRows(t, server, want)
	}
}

func TestRefusalOfASecondTryLeavesTheBatchInDoubt(t *testing.T) {
	sink, server := start(t, "n INT64")
	server.RefuseRows(func(bigquerytest.Row) string { return "no" })
	server.Inject(bigquerytest.Fault{EndsStream: true})
	_, err := sendNamed(t, sink, true, `{"n":1}`)
	wantState(t, err, proxy.StateUnavailable)
}

func TestSettlingWaitsForADeniedTableButNotForAnExpiredStream(t *testing.T) {
	sink, server := start(t, "n INT64")
	name, err := sendNamed(t, sink, true, `{"n":1}`)
	must(t, err)
	server.Deny(true)
	_, err = sink.Settle(t.Context(), name, nil)
	wantState(t, err, proxy.StatePermissionDenied)
	server.Deny(false)
	server.ExpireStreams()
	if _, err := sink.Settle(t.Context(), name, nil); !errors.Is(err, proxy.ErrUnsettled) {
		t.Errorf("got %v", err)
	}
}

func TestSpentRationIsAnOutageAndChangesNeedNoStream(t *testing.T) {
	sink, server := start(t, "n INT64")
	server.SetPrimaryKey(tableName, "n")
	server.SpendRation()
	_, err := sendNamed(t, sink, true, `{"n":1}`)
	wantState(t, err, proxy.StateUnavailable, "quota")
	if name, err := sendNamed(t, sink, true, `{"n":1,"_CHANGE_TYPE":"UPSERT"}`); name != nil || err != nil {
		t.Errorf("a change got the name %s, and %v", name, err)
	}
}

func TestFolderSettlesABatchByTheLinesThatAreItsOwn(t *testing.T) {
	const one, two = `{"n":1}`, `{"n":2}`
	for left, want := range map[string]int{"": 0, `{"n"`: 0, one: 1, one + "\n" + `{"n`: 1, one + "\n" + two + "\n": 2, two + "\n": 0} {
		sink, d := startFolder(t)
		name, err := sendNamed(t, sink, false, one, two)
		must(t, err)
		save(t, d.rowsPath, left) // what the crash left
		must(t, send(t, sink, []string{one, two}[want%2], two))
		wantLanded(t, sink, name, want)
	}
}
