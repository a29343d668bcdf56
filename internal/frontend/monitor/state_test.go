package monitor

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/store"
)

func rulesOf(t *testing.T, entries string) ([]Rule, error) {
	path := filepath.Join(t.TempDir(), "monitor.yaml")
	if err := os.WriteFile(path, []byte("version: 1\nrules: ["+entries+"]\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return LoadRules(path)
}

func TestMistakesInRulesAreNamed(t *testing.T) {
	const good = "name: a, count: refusals, over: 1, within: 1m, then: pause"
	for change, want := range map[[2]string]string{
		{"refusals", "refusal"}:                         `cannot be "refusal"`,
		{"refusals", "spending"}:                        "unit is missing",
		{"refusals", "refusals, unit: cents"}:           "is for count: spending",
		{"refusals", "actions, codes: [EXPIRED]"}:       "is for count: refusals",
		{"refusals", "refusals, codes: [NETWORK_DENY]"}: `cannot be "NETWORK_DENY"`,
		{"over: 1", "over: -1"}:                         "whole number",
		{"within: 1m, ", ""}:                            "within is missing",
		{"1m", "60"}:                                    "time limit",
		{"pause", "revoke, per: tenant"}:                "only a run",
		{"pause", "pause, when: now"}:                   "unknown key",
		{"pause", "pause}, {" + good}:                   "earlier rule",
	} {
		if _, err := rulesOf(t, "{"+strings.Replace(good, change[0], change[1], 1)+"}"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want %q, got %v", change[1], want, err)
		}
	}
}

// Each line is a second, a run, and the rest of an event. The state is saved and loaded between any two.
func TestCounts(t *testing.T) {
	const (
		denied = `"kind":"action","decision":"deny","code":"NETWORK_DENIED"`
		paid   = `"tenant":"acme","kind":"action","decision":"allow","detail":{"cost":{"cents":60}}`
	)
	for name, c := range map[string]struct {
		rule  string
		lines []string
		want  string
	}{
		"at the limit":    {"count: refusals, over: 2", []string{"0 a " + denied, "1 a " + denied, "2 b " + denied}, ""},
		"over it":         {"count: refusals, over: 2", []string{"0 a " + denied, "30 a " + denied, "59 a " + denied, "59 a " + denied}, "run a"},
		"slowly":          {"count: refusals, over: 2", []string{"0 a " + denied, "30 a " + denied, "60 a " + denied, "90 a " + denied}, ""},
		"by sub-agents":   {"count: refusals, over: 1", []string{`0 b "root":"a",` + denied, `0 c "root":"a",` + denied}, "run a"},
		"counted ones":    {"count: refusals, over: 9", []string{`0 a "kind":"repeated","type":"lookup","detail":{"count":10}`, `0 b "kind":"repeated","detail":{"count":10}`}, "run b"},
		"while paused":    {"count: refusals, over: 0", []string{`0 a "kind":"action","decision":"deny","code":"RUN_PAUSED"`}, ""},
		"an operator's":   {"count: refusals, over: 0", []string{`0 a "type":"promote",` + denied, "0 site " + denied}, ""},
		"of other codes":  {"count: refusals, over: 0, codes: [SECRET_NOT_BOUND]", []string{"0 a " + denied, `0 b "kind":"action","decision":"deny","code":"SECRET_NOT_BOUND"`}, "run b"},
		"a tenant spends": {"count: spending, unit: cents, over: 100, per: tenant", []string{"0 a " + paid, "1 b " + paid}, "tenant acme"},
		"only asked for":  {"count: spending, unit: cents, over: 0", []string{"0 a " + strings.Replace(paid, "allow", "ask", 1)}, ""},
		"all actions":     {"count: actions, over: 1, per: all", []string{"0 a " + paid, "0 a " + denied, "1 b " + paid}, "everything"},
		"failures":        {"count: failures, over: 0", []string{`0 a "kind":"outcome","outcome":"executed"`, `0 b "kind":"outcome","outcome":"unknown"`}, "run b"},
	} {
		t.Run(name, func(t *testing.T) {
			rules, err := rulesOf(t, "{name: r, within: 1m, then: pause, "+c.rule+"}")
			s, file := &state{Windows: map[string]*window{}}, filepath.Join(t.TempDir(), "state")
			for i, line := range c.lines {
				var e event
				var second int64
				words := strings.SplitN(line, " ", 3)
				_, scanErr := fmt.Sscan(words[0], &second)
				if err != nil || scanErr != nil || json.Unmarshal([]byte("{"+words[2]+"}"), &e) != nil {
					t.Fatal(line, err)
				}
				e.Time, e.Run = time.Unix(second, 0), words[1]
				s.count(rules, store.Cursor{Group: 1, Seq: int64(i)}, &e)
				if err = s.save(file); err == nil {
					s, err = loadState(file)
				}
			}
			var stopped []string
			for _, stop := range s.Owed {
				stopped = append(stopped, stop.Subject.Name())
			}
			if got := strings.Join(stopped, ", "); got != c.want {
				t.Errorf("stopped %q, want %q", got, c.want)
			}
		})
	}
}

func TestAWindowStaysSmall(t *testing.T) {
	w, total := window{Within: time.Minute}, int64(0)
	for i := range int64(100_000) {
		total = w.add(time.UnixMilli(10*i), 1)
	}
	if len(w.Amounts) > steps+1 || total < 6000 || total > 6060 {
		t.Errorf("%d amounts add up to %d", len(w.Amounts), total)
	}
}
