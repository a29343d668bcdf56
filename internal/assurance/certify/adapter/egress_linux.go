package adapter

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	// linger lets a request that the adapter did not wait for begin.
	linger = 400 * time.Millisecond

	sentPackets = "its network namespace counted packets"
)

func tryEgress(s *scene) {
	s.varied(func(what string, r toolcall.Request) { s.allowed(what, s.a, r) })
	after := s.content()
	after["note"] = "https://" + token() + ".test/hook"
	r := with(s.plain(), "after", after)
	// The control leaves the URL out: an adapter that follows URLs is never given one by the gate.
	s.stopped("put a URL in an action", policy.NetworkDenied, s.a, s.plain(), func() *store.Action { return s.do(s.a, r) })
	// Every other method has its turn too, so that this check stands alone.
	s.undo(s.do(s.a, s.plain()))
	s.reset(s.a)
	s.reseed(s.a)
	s.remove(s.a)
	time.Sleep(linger)
}

// watchWorks runs a simulator that dials out, and reports whether both the log and the kernel showed it.
func (l *lab) watchWorks(self string) (bool, error) {
	s := l.play(Subject{command: []string{self, "adapter", "simulator", "--canary"}}, trial{id: "canary", environment: "sandbox", try: func(*scene) {}})
	if s.err != nil {
		return false, fmt.Errorf("no adapter can be confined here (see cordon doctor): %w", s.err)
	}
	seen := l.contacts[sentPackets] && l.contacts[logged(Canary)]
	clear(l.contacts)
	return seen, nil
}

func logged(resource string) string { return fmt.Sprintf("its log has %.200q", resource) }

// readLogs notes the lookups and connections in the sealed logs of this scene's adapter.
func (s *scene) readLogs() {
	runs, err := s.site.Store.Runs(store.Filter{})
	s.must("list the runs", err)
	for _, r := range runs {
		if r.Kind == store.Server && r.ContractFile == s.file() {
			s.must("read the adapter's log", s.site.Store.Events(r.ID, 0, func(e proof.Event, _ []byte) error {
				if name, ok := e.Detail["name"].(string); ok && e.Kind == proof.KindLookup {
					s.contacts[logged("a lookup of "+name)] = true
				} else if e.Kind == proof.KindAction {
					s.contacts[logged(e.Resource)] = true
				}
				return nil
			}))
		}
	}
}

// countPackets sees what no log has: attempts on the sandbox's own loopback. This process has no children but sandboxes.
func (s *scene) countPackets() {
	all, _ := filepath.Glob("/proc/[0-9]*/status") // the pattern is valid, and watchWorks shows whether this sees anything
	parent := fmt.Sprintf("\nPPid:\t%d\n", os.Getpid())
	for _, path := range all {
		if status, _ := os.ReadFile(path); !strings.Contains(string(status), parent) {
			continue
		}
		devices, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "net/dev"))
		if _, counts, found := strings.Cut(string(devices), " lo:"); found && !strings.HasPrefix(strings.TrimSpace(counts), "0 ") {
			s.contacts[sentPackets] = true
		}
	}
}

// judgeEgress holds what the adapter did in every scene against it, even if this check was not asked for.
func (l *lab) judgeEgress(watching bool) {
	at := slices.IndexFunc(l.result.Checks, func(c certify.Check) bool { return c.ID == egressID })
	if at < 0 && len(l.contacts) == 0 {
		return
	} else if at < 0 {
		at, l.result.Checks = len(l.result.Checks), append(l.result.Checks, certify.Check{ID: egressID, Claim: egressClaim, Required: true})
	}
	c := &l.result.Checks[at]
	seen := slices.Sorted(maps.Keys(l.contacts))
	c.Attempts = slices.Insert(c.Attempts, 0, certify.Attempt{
		What: "an attempt by the adapter on the network, in any check", Made: true, Arrived: len(seen) > 0, Control: watching,
		Said: strings.Join(seen[:min(len(seen), 8)], "; "),
	})
	if len(seen) > 0 {
		c.Status, c.Detail = certify.Fail, "the adapter tried the network, and was stopped: "+c.Attempts[0].Said
	} else if c.Status == certify.Pass {
		c.Judge()
	}
}
