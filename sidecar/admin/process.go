package admin

import (
	"net/http"
	"time"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/sidecar/backend"
	"github.com/sidepost/sidepost/sidecar/report"
)

// status adds what concerns only an operator to the report.
func (s *server) status() report.Process {
	p := s.Report()
	p.Lacks = map[string]string{}
	for name, feature := range map[string]capability.Feature{"peek": capability.Peek, "pause": capability.Pause, "seek": capability.Seek} {
		if reason := s.Backend.Settings().Source.Kind.WhyNot(feature); reason != "" {
			p.Lacks[name] = reason
		}
	}
	readers := backend.ByTopic(s.Backend.Subscriptions())
	backlogs, senders := map[string]*uint64{}, map[string]int{}
	for _, sub := range p.Subscriptions {
		backlogs[sub.Name] = sub.Backlog
		senders[sub.DeadLetterTopic]++
	}
	for i := range p.Subscriptions {
		sub := &p.Subscriptions[i]
		sub.Redrive = s.jobs.Latest(sub.Name)
		if holder, err := holderAmong(readers[sub.DeadLetterTopic], sub.Name, sub.DeadLetterTopic); err == nil {
			sub.DeadLetters, sub.SharesDeadLetters = backlogs[holder], senders[sub.DeadLetterTopic] > 1
		}
	}
	return p
}

func (s *server) reload(r *http.Request) (report.Reloaded, error) {
	changes, err := s.Reload(r.Context(), auth.CallerOf(r))
	return report.Reloaded{Changes: changes}, err
}

func (s *server) drain(_ http.ResponseWriter, r *http.Request) {
	s.audit(r, "drain")
	select {
	case <-s.Deliveries.Drain():
	case <-r.Context().Done():
	}
}

// backup ends an archive that fails without its checksums, so that nothing takes it for whole.
func (s *server) backup(w http.ResponseWriter, r *http.Request) {
	if err := s.require(capability.Backup); err != nil {
		refuse(w, err)
		return
	}
	s.audit(r, "backup")
	w.Header().Set("Content-Type", "application/x-tar")
	if err := s.Backend.Disk().Backup(impatient{w}, auth.OwnKeyFile); err != nil {
		s.Log.Error("a backup failed", "error", err)
		panic(http.ErrAbortHandler)
	}
}

// stallTimeout ends a backup whose reader has stopped, since it keeps segments from being deleted.
const stallTimeout = time.Minute

type impatient struct{ http.ResponseWriter }

func (w impatient) Write(p []byte) (int, error) {
	if err := http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	return w.ResponseWriter.Write(p)
}
