package packet

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
)

func (r *rig) files(pattern string) []string { return must(filepath.Glob(r.dir + "/" + pattern)) }

// fail returns the file of a result in which one test failed.
func (r *rig) fail(test string) string {
	f := r.foreign()
	failing(test)(r, f)
	return r.dir + "/" + must(r.load().keep("failed", certify.EnvelopeIn(r.sign(f))))
}

// elsewhere returns the rig as a machine that has the folder and the keys, and not the site log, sees it.
func (r *rig) elsewhere() *rig {
	far := *r
	far.site = openSite(r.TempDir())
	r.Cleanup(func() { _ = far.site.Close() })
	return &far
}

func TestADeletedFailureShutsItsGatesUntilItIsBackAndMadeGood(t *testing.T) {
	r := newRig(t)
	r.prove()
	far := r.elsewhere()
	far.gatesAre("PPPPP", "PPPPP")
	must(0, os.Remove(r.fail("escape:refused")))
	for _, at := range []*rig{r, far} {
		if result := at.gatesAre("PPPPP", "FFFFF"); result.Intact() || result.Refused[0].Reason != Missing {
			t.Error(result.Refused)
		}
	}
	must(0, os.RemoveAll(r.dir+"/log"))
	r.gatesAre("PPPPP", "FFFFF")
	far.gatesAre("PPPPP", "NNNNN")
	if restored := must(r.load().Restore()); len(restored) != 1 {
		t.Error(restored)
	}
	r.gatesAre("PPPPP", "PPFPP")
	r.receive(r.foreign())
	r.gatesAre("PPPPP", "PPPPP")
	far.gatesAre("PPPPP", "PPPPP")
}

func TestAnOldPassDoesNotMakeALaterFailureGood(t *testing.T) {
	r := newRig(t)
	r.prove()
	heldBack, ahead := r.foreign(), r.foreign()
	ahead.notes["time"] = time.Now().Add(50 * time.Second).Format(time.RFC3339)
	r.receive(ahead)
	r.fail("escape:refused")
	r.receive(heldBack)
	if claims := r.check().Claims; len(claims) != 1 {
		t.Error(claims)
	}
}

func TestAFailureOutlivesAChangeUntilAReviewerDecides(t *testing.T) {
	r := newRig(t)
	r.prove()
	r.fail("dropped:refused")
	r.gatesAre("PPPPP", "FPPPP")
	must(0, r.decide(Rollback))
	r.gatesAre("PPPPP", "FPPPP") // nothing has been rolled back yet
	r.fail("other:refused")
	for _, k := range kinds {
		r.edit(k.name, "revision: 7", "revision: 8")
	}
	r.review()
	r.prove()
	if rows := r.gatesAre("PPPPP", "FPPPP").gate(Boundary).Rows; len(rows) != 3 || rows[2].Point != "other" {
		t.Errorf("%+v", rows)
	}
	if r.decide(Accept, "other") == nil {
		t.Error("a failure was accepted")
	}
	must(0, r.decide(Rollback, "other"))
	result := r.gatesAre("PPPPP", "PPPPP")
	if page := string(r.load().Page(result).Markdown()); strings.Count(page, "Rolled back, on the word of bea") != 2 {
		t.Error(page)
	}
}

func TestAReviewerCanTurnADrillDown(t *testing.T) {
	r := newRig(t)
	r.prove()
	must(0, r.decide(Rollback, "drill.outage"))
	r.gatesAre("PPPPP", "PPPPF")
	r.prove()
	r.gatesAre("PPPPP", "PPPPP")
}

func TestOnlyATrustedReviewerSigns(t *testing.T) {
	r := newRig(t)
	p := r.load()
	plan := must(p.Plan(nil))
	for _, signer := range []ed25519.PrivateKey{newKey(), r.host, r.observer} {
		_, _, errReview := p.Review(signer, nil)
		_, errApprove := p.Approve(plan, signer)
		if errReview == nil || errApprove == nil {
			t.Error(errReview, errApprove)
		}
	}
	plan.Approver = "somebody else"
	if _, err := p.Approve(plan, r.reviewer); err == nil {
		t.Error("another reviewer approved")
	}
	must(0, os.RemoveAll(r.dir+"/receipts"))
	r.edit(Boundary, "packet: ", "packet: other")
	r.gatesAre("NNNNN", "NNNNN") // a name and a date that were typed
}

// A tampering changes a copy of a packet, with no key. history has each text that its files ever had.
type tampering func(random *rand.Rand, dir string, history []map[string][]byte)

func pick[T any](random *rand.Rand, all []T) T { return all[random.IntN(len(all))] }

func snapshot(dir string) map[string][]byte {
	all := map[string][]byte{}
	for _, file := range slices.Concat(must(filepath.Glob(dir+"/*.*")), must(filepath.Glob(dir+"/*/*.json"))) {
		if data, err := os.ReadFile(file); err == nil {
			all[strings.TrimPrefix(file, dir)] = data
		}
	}
	return all
}

func anyFile(random *rand.Rand, files map[string][]byte) (name string, data []byte) {
	var names []string
	for name := range files {
		names = append(names, name)
	}
	slices.Sort(names)
	name = pick(random, names)
	return name, files[name]
}

func rewriting(change func(*rand.Rand, []byte) []byte) tampering {
	return func(random *rand.Rand, dir string, _ []map[string][]byte) {
		name, data := anyFile(random, snapshot(dir))
		var envelope map[string]any
		if json.Unmarshal(data, &envelope) == nil && envelope["payload"] != nil {
			payload, _ := base64.StdEncoding.DecodeString(fmt.Sprint(envelope["payload"]))
			envelope["payload"] = change(random, payload)
			data = must(json.Marshal(envelope))
		} else {
			data = change(random, data)
		}
		must(0, os.WriteFile(dir+name, data, 0o600))
	}
}

var tamperings = map[string]tampering{
	"delete": func(random *rand.Rand, dir string, _ []map[string][]byte) {
		name, _ := anyFile(random, snapshot(dir))
		must(0, os.Remove(dir+name))
	},
	"delete the newest": func(_ *rand.Rand, dir string, history []map[string][]byte) {
		for name := range history[len(history)-1] {
			if history[len(history)-2][name] == nil {
				_ = os.Remove(dir + name)
			}
		}
	},
	"edit": rewriting(func(random *rand.Rand, data []byte) []byte {
		pair := pick(random, [][2]string{{"FAILED", "PASSED"}, {"failedTests", "warnedTests"}, {"rollback", "accept"}, {"5m", "9h"}, {"point: escape", "point: acl"},
			{"point: canary", "point: slo"}, {"observed_by: ci", "observed_by: ci, status: PASS"}, {"revision: 7", "revision: 8"}, {"packet: ", "packet: x"}, {`"failed":true,`, ""}})
		return bytes.ReplaceAll(data, []byte(pair[0]), []byte(pair[1]))
	}),
	"drop a line": rewriting(func(random *rand.Rand, data []byte) []byte {
		lines := bytes.SplitAfter(data, []byte("\n"))
		at := random.IntN(len(lines))
		return bytes.Join(slices.Delete(lines, at, at+1), nil)
	}),
	"back-date": rewriting(func(_ *rand.Rand, data []byte) []byte {
		return regexp.MustCompile(`20\d\d-`).ReplaceAll(data, []byte("2001-"))
	}),
	"rename to an earlier day": func(random *rand.Rand, dir string, _ []map[string][]byte) {
		name, _ := anyFile(random, snapshot(dir))
		must(0, os.Rename(dir+name, dir+strings.Replace(name, "/20", "/19", 1)))
	},
	"swap": func(random *rand.Rand, dir string, _ []map[string][]byte) {
		one, first := anyFile(random, snapshot(dir))
		other, second := anyFile(random, snapshot(dir))
		must(0, os.WriteFile(dir+one, second, 0o600))
		must(0, os.WriteFile(dir+other, first, 0o600))
	},
	"replay": func(random *rand.Rand, dir string, history []map[string][]byte) {
		name, data := anyFile(random, pick(random, history))
		if strings.HasPrefix(name, "/receipts/") {
			name = "/receipts/2999-again.json"
		}
		must(0, os.WriteFile(dir+name, data, 0o600))
	},
	"go back to an earlier state": func(random *rand.Rand, dir string, history []map[string][]byte) {
		must(0, os.RemoveAll(dir+"/receipts"))
		must(0, os.Mkdir(dir+"/receipts", 0o700))
		for name, data := range pick(random, history) {
			must(0, os.WriteFile(dir+name, data, 0o600))
		}
	},
}

func TestNoTamperingRaisesAClaim(t *testing.T) {
	var names []string
	for name := range tamperings {
		names = append(names, name)
	}
	slices.Sort(names)
	for seed, ending := range []struct {
		claims int
		last   func(*rig)
	}{
		{4, func(*rig) {}},
		{3, func(r *rig) { r.fail("canary:allowed") }},
		{2, func(r *rig) { must(0, r.decide(Rollback, "drill.outage")) }},
		{2, func(r *rig) { f := r.drilled(); f.notes["seconds"] = 301; r.receive(f) }},
		{1, func(r *rig) { r.fail("escape:refused") }},
		{1, func(r *rig) { r.fail("unlisted:refused") }},
	} {
		r := newRig(t)
		var history []map[string][]byte
		for _, step := range []func(*rig){(*rig).prove, func(r *rig) { must(r.load().Sign(r.reviewer)) }, ending.last} {
			step(r)
			history = append(history, snapshot(r.dir))
		}
		if claims := r.check().Claims; len(claims) != ending.claims {
			t.Fatalf("ending %d has %v", seed, claims)
		}
		random, fell := rand.New(rand.NewPCG(uint64(seed), 1)), 0
		for round := range 60 {
			dir, sent := filepath.Join(t.TempDir(), "packet"), filepath.Join(t.TempDir(), "sent")
			must(0, os.CopyFS(dir, os.DirFS(r.dir)))
			done := []string{names[round%len(names)]}
			for range random.IntN(3) {
				done = append(done, pick(random, names))
			}
			for _, name := range done {
				tamperings[name](random, dir, history)
			}
			p, err := Load(dir, r.site, r.trust)
			if err != nil {
				continue
			}
			claims := len(p.Check().Claims)
			if claims < ending.claims {
				fell++
			}
			if round%4 == 0 {
				must(0, p.Export(sent))
				claims = max(claims, len(must(Open(sent, r.trust)).Check().Claims))
			}
			if claims > ending.claims {
				t.Fatalf("ending %d, round %d: %q raised %d claims to %d", seed, round, done, ending.claims, claims)
			}
		}
		if fell == 0 {
			t.Errorf("ending %d: no tampering was noticed", seed)
		}
	}
}

func TestRestoreMendsAnEditedReceipt(t *testing.T) {
	r := newRig(t)
	r.prove()
	file := r.files("receipts/*-ci-*")[0]
	must(0, os.WriteFile(file, bytes.Replace(must(os.ReadFile(file)), []byte(`"payload":"e`), []byte(`"payload":"f`), 1), 0o600))
	r.gatesAre("PPPPP", "FFFFF")
	if restored := must(r.load().Restore()); len(restored) != 1 || len(r.files(".earlier/*-ci-*")) != 1 {
		t.Error(restored)
	}
	r.gatesAre("PPPPP", "PPPPP")
}

func TestAnInstalledExportLapsesWhenThisHostLogsAFailure(t *testing.T) {
	r := governed(t)
	r.observe(func(*certify.Report) {})
	install := func() (digest string) {
		sent := filepath.Join(t.TempDir(), "sent")
		must(0, r.load().Export(sent))
		return must(Install(sent, r.site.Home))
	}
	digest := install()
	vouch := func() error { return Vouch(r.site, digest, "isolation-verified", r.trust) }
	r.observe(func(*certify.Report) {})
	must(0, vouch())
	r.observe(func(report *certify.Report) { report.Checks[0].Attempts[1].Arrived = true })
	if err := vouch(); err == nil || !strings.Contains(err.Error(), "has since logged a failure") {
		t.Error(err)
	}
	r.observe(func(*certify.Report) {})
	install()
	must(0, vouch())
}
