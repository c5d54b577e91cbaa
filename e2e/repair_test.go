package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"

	"github.com/sidepost/sidepost/sidecar/report"
)

// A damageSite is a stopped sidecar whose pull subscription holds three messages.
type damageSite struct {
	*process
	folder  []string // the variable that names it
	data    string
	segment string
	ids     []string
}

func newDamageSite(t *testing.T) damageSite {
	s := damageSite{data: t.TempDir()}
	s.folder = []string{"SIDEPOST_DATA_DIR=" + s.data}
	s.process = start(t, s.folder...)
	c := s.client()
	c.create(nil)
	for _, text := range []string{"first", "second", "third"} {
		s.ids = append(s.ids, c.publish(text)...)
	}
	execute(t, s.folder, "", "repair").wantFault(t, "in use by another process")
	s.stop()
	wantText(t, execute(t, s.folder, "", "repair").success(t), "is healthy")
	segments, err := filepath.Glob(filepath.Join(s.data, "topics", "*", "*.seg"))
	must(t, err)
	s.segment = segments[0]
	return s
}

func (s damageSite) edit(path string, change func([]byte) []byte) {
	content, err := os.ReadFile(path)
	must(s.t, err)
	must(s.t, os.WriteFile(path, change(content), 0o600))
}

func (s damageSite) flipSecond() {
	s.edit(s.segment, func(b []byte) []byte { return bytes.Replace(b, []byte("second"), []byte("recond"), 1) })
}

func TestDamageIsNamedAndRepaired(t *testing.T) {
	t.Parallel()
	const secondAt = 59
	for name, c := range map[string]struct {
		damage           func(damageSite)
		refusedAt, bytes int
		reported, left   string
	}{
		"flipped bit":  {damageSite.flipSecond, secondAt, secondAt, "lost message ", "first third"},
		"flipped seed": {func(s damageSite) { s.edit(s.segment, func(b []byte) []byte { b[16] ^= 1; return b }) }, 0, 0, "no message", "first second third"},
		"cut":          {func(s damageSite) { must(s.t, os.Truncate(s.segment, 70)) }, 70, secondAt, "lost messages ", "first"},
		"missing":      {func(s damageSite) { must(s.t, os.Remove(s.segment)) }, 0, 0, "lost messages ", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newDamageSite(t)
			c.damage(s)
			execute(t, s.folder, "").wantFault(t, fmt.Sprintf("%s is damaged at byte %d", s.segment, c.refusedAt), "sidepost repair")
			wantText(t, execute(t, s.folder, "", "repair").success(t), fmt.Sprintf("%s at byte %d", s.segment, c.bytes), c.reported, "is repaired")
			s.restart()
			client, want := s.client(), strings.Fields(c.left+" new")
			if id := client.publish("new")[0]; id <= s.ids[2] {
				t.Errorf("ID %s is used again", id)
			}
			for i, m := range client.pull(subscription, len(want)) {
				if got := string(m.GetMessage().GetData()); got != want[i] {
					t.Errorf("message %d is %q, want %q", i, got, want[i])
				}
			}
		})
	}
}

func TestDamageStopsDeliveryUntilItIsRepaired(t *testing.T) {
	t.Parallel()
	s, app := newDamageSite(t), serve(t, accept)
	s.restart()
	s.flipSecond()
	c := s.client()
	c.pull(subscription, 1)
	_, err := c.SubscriptionAdminClient.Pull(c.ctx, &pubsubpb.PullRequest{Subscription: subscription, MaxMessages: 10})
	wantStatus(t, err, codes.DataLoss, s.segment, "at byte 59")
	must(t, c.SubscriptionAdminClient.ModifyPushConfig(c.ctx, &pubsubpb.ModifyPushConfigRequest{
		Subscription: subscription, PushConfig: &pubsubpb.PushConfig{PushEndpoint: app.URL},
	}))
	s.awaitStatus(subscription, func(got report.Subscription) bool { return strings.Contains(got.Problem, "is damaged at byte 59") })
	s.stop()

	wantText(t, execute(t, s.folder, "", "repair").success(t), "lost message "+s.ids[1])
	s.restart()
	app.awaitTexts("first", "third")
	s.awaitStatus(subscription, backlogOf(0))
	if got := app.counts(); len(got) != 2 {
		t.Errorf("delivered %v", got)
	}
}

func TestLogsOutliveTheirStateFile(t *testing.T) {
	t.Parallel()
	s := newDamageSite(t)
	s.edit(filepath.Join(s.data, "state.db"), func(b []byte) []byte { clear(b[2*os.Getpagesize():]); return b })
	execute(t, s.folder, "").wantFault(t, "state.db is damaged", "sidepost repair")
	_, recovered, _ := strings.Cut(execute(t, s.folder, "", "repair").success(t), "pull subscription ")
	s.restart()
	s.client().pull(strings.Fields(recovered)[0], 3)
}

func TestNewerFormatIsLeftAlone(t *testing.T) {
	t.Parallel()
	s := newDamageSite(t)
	marker := filepath.Join(s.data, "FORMAT")
	must(t, os.WriteFile(marker, []byte("sidepost data format 3\n"), 0o600))
	for _, command := range []string{"run", "repair"} {
		execute(t, s.folder, "", command).wantFault(t, marker, "run a newer Sidepost")
	}
}
