package console

import (
	"archive/zip"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-webauthn/webauthn/protocol/webauthncbor"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/proofdir"
	"github.com/cordon-run/cordon/internal/store"
)

// A passkey is an authenticator in software.
type passkey struct {
	id  []byte
	key *ecdsa.PrivateKey
}

func newPasskey() *passkey {
	return &passkey{[]byte(rand.Text()), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
}

var spell = base64.RawURLEncoding.EncodeToString

func (k *passkey) answer(response map[string]string) string {
	return string(must(json.Marshal(map[string]any{"id": spell(k.id), "rawId": spell(k.id), "type": "public-key", "response": response})))
}

func ceremony(kind, origin string, p prompt, flags byte) (client, data []byte) {
	party := sha256.Sum256([]byte(p.Party))
	return must(json.Marshal(map[string]string{"type": kind, "challenge": spell(p.Challenge), "origin": origin})), append(party[:], flags, 0, 0, 0, 0)
}

func (k *passkey) sign(origin string, p prompt) string {
	client, data := ceremony("webauthn.get", origin, p, 0x05)
	clientHash := sha256.Sum256(client)
	hash := sha256.Sum256(slices.Concat(data, clientHash[:]))
	return k.answer(map[string]string{"clientDataJSON": spell(client), "authenticatorData": spell(data), "signature": spell(must(ecdsa.SignASN1(rand.Reader, k.key, hash[:])))})
}

// enrolment returns the form that adds k, with the consent of another passkey unless that is nil.
func (b *browser) enrolment(k, consent *passkey) []string {
	b.Helper()
	var p prompt
	b.post("/console/passkeys/challenge").is(200).decode(&p)
	client, data := ceremony("webauthn.create", b.url, p, 0x45)
	point := must(k.key.PublicKey.Bytes())
	cose := must(webauthncbor.Marshal(map[int]any{1: 2, 3: -7, -1: 1, -2: point[1:33], -3: point[33:]}))
	object := must(webauthncbor.Marshal(map[string]any{"fmt": "none", "attStmt": map[string]any{}, "authData": slices.Concat(data, make([]byte, 17), []byte{byte(len(k.id))}, k.id, cose)}))
	form := []string{"ticket", p.Ticket, "credential", k.answer(map[string]string{"clientDataJSON": spell(client), "attestationObject": spell(object)})}
	if consent != nil {
		form = append(form, "assertion", consent.sign(b.url, p))
	}
	return form
}

func (b *browser) enrol() *passkey {
	b.Helper()
	k := newPasskey()
	b.post("/console/passkeys", b.enrolment(k, nil)...).is(303)
	return k
}

// signed returns the fields that carry a passkey's signature of a verdict.
func (b *browser) signed(k *passkey, origin string, a *store.Action, verdict string, more ...string) []string {
	b.Helper()
	var p prompt
	b.post("/console/approvals/"+a.ID+"/challenge", verdictForm(a, verdict, more...)...).is(200).decode(&p)
	return []string{"ticket", p.Ticket, "assertion", k.sign(origin, p)}
}

func TestAPasskeySignsExactlyOneVerdict(t *testing.T) {
	r := newRig(t, Options{})
	a, other, b := r.ask("pay", `{}`), r.ask("pay", `{"note":"other"}`), r.hire(store.Reviewer{Name: "bea"})
	k, cal := b.enrol(), r.hire(store.Reviewer{Name: "cal"})
	b.say(a, proof.Approve).is(403, "must sign each verdict")
	b.say(a, proof.Approve, b.signed(k, r.url, a, proof.Deny)...).is(400, "signed something else")
	b.say(a, proof.Approve, b.signed(k, r.url, other, proof.Approve)...).is(400, "signed something else")
	b.say(a, proof.Approve, b.signed(k, r.url, a, proof.Approve, "reason", "fine")...).is(400, "signed something else")
	b.say(a, proof.Approve, b.signed(k, "http://localhost:1", a, proof.Approve)...).is(400, "for a page other than")
	b.say(a, proof.Approve, b.signed(&passkey{k.id, newPasskey().key}, r.url, a, proof.Approve)...).is(400, "not valid")
	b.say(a, proof.Approve, b.signed(cal.enrol(), r.url, a, proof.Approve)...).is(403, "not one of yours")
	b.say(a, proof.Approve, "review", other.Question.Review).is(409, "something other than this action")
	form := b.signed(k, r.url, a, proof.Approve)
	r.signIn("bea").say(a, proof.Approve, form...).is(409, "another session")
	r.becomes(a, store.Pending, 0)
	b.say(a, proof.Approve, form...).is(303)
	b.say(a, proof.Approve, form...).is(409, "has been answered")
	r.becomes(a, store.Executed, 1)
}

func TestASessionAloneCannotSwapAPasskey(t *testing.T) {
	r := newRig(t, Options{})
	a, b := r.ask("pay", `{}`), r.hire(store.Reviewer{Name: "bea"})
	thief := newPasskey()
	early := b.enrolment(thief, nil)
	first, second := b.enrol(), newPasskey()
	b.post("/console/passkeys", early...).is(403, "only with one that is registered")
	b.post("/console/passkeys", b.enrolment(thief, nil)...).is(403, "only with one that is registered")
	b.post("/console/passkeys", b.enrolment(thief, &passkey{first.id, thief.key})...).is(400, "not valid")
	b.post("/console/passkeys", b.enrolment(second, first)...).is(303)
	cal := r.hire(store.Reviewer{Name: "cal"})
	cal.post("/console/passkeys", cal.enrolment(first, nil)...).is(409, "registered already")

	r.ok(r.ops.Pause(store.Pause{}))
	b.say(a, proof.Approve, b.signed(second, r.url, a, proof.Approve)...).is(303)
	r.ok(r.ops.ResetAccount(must(r.ops.Account("bea"))))
	b.get("/console/").is(401, "was reset")
	_, _, err := r.ops.Resume(store.Pause{}, true)
	r.ok(err)
	r.becomes(a, store.Rejected, 0)
	r.signIn("bea").enrol()

	if old := (operator.Person{Session: store.Session{Created: time.Now().Add(-time.Hour)}}); old.MayAddPasskey() == nil {
		t.Error("an old session may add a first passkey")
	}
}

func TestVerdictsKeepToTheContract(t *testing.T) {
	r := newRig(t, Options{})
	a := r.ask("pair", `{}`)
	finance := func(name string) *browser { return r.hire(store.Reviewer{Name: name, Groups: []string{"finance"}}) }
	bea, cal := finance("bea"), finance("cal")
	r.signIn("").say(a, proof.Approve).is(403, "must be registered")
	r.hire(store.Reviewer{Name: "dee"}).say(a, proof.Approve).is(403, "not among this tool")
	finance("bot").say(a, proof.Approve).is(403, "proposed this action")
	bea.say(a, proof.Approve).is(303)
	bea.say(a, proof.Approve).is(403, "already approved")
	k := bea.enrol()
	bea.post("/console/approvals/"+a.ID+"/challenge", verdictForm(a, proof.Approve)...).is(403, "already approved")
	r.becomes(a, store.Pending, 0)
	cal.say(a, proof.Approve).is(303)
	r.becomes(a, store.Executed, 1)

	wire := r.ask("wire", `{}`)
	cal.say(wire, proof.Approve).is(403, "production takes no approval")
	forged := gate.Question(wire)
	forged.Reviewer, forged.Verdict, forged.Console = "cal", proof.Deny, true
	if _, err := gate.Answer(r.store, must(proof.SignApproval(proof.Seed{1}.Key(), forged)), false); err == nil {
		t.Error("a verdict in the console's name was taken from elsewhere")
	}
	bea.say(wire, proof.Approve, bea.signed(k, r.url, wire, proof.Approve)...).is(303)
	r.becomes(wire, store.Executed, 2)

	download := bea.post("/console/runs/" + r.run + "/proof").is(200).body
	folder := must(fs.Sub(must(zip.NewReader(strings.NewReader(download), int64(len(download)))), "proof"))
	report := must(proofdir.Verify(folder, proofdir.Options{Key: r.store.PublicKey()}))
	if got := report.Approvals; got.Attested != 2 || len(got.List) != 3 || !got.List[2].Passkey {
		t.Errorf("the proof has %+v", got)
	}
}

func TestAnAgentsTextStaysText(t *testing.T) {
	r := newRig(t, Options{})
	b := r.signIn("")
	a := r.ask("pay", `{"note":"<script>alert(1)</script>\u202e\u200b\udb40\udc41"}`)
	for _, page := range []string{"/console/", actionPage(a.ID)} {
		b.get(page).is(200, "&lt;script&gt;alert(1)", `>\u202e</mark>`, `>\u200b</mark>`, `>\U000e0041</mark>`).lacks("<script>alert", "\u202e", "\u200b", "\U000e0041")
	}

	long := r.ask("pay", `{"note":"`+strings.Repeat("x", 5000)+`TAIL"}`)
	form := `action="/console/approvals/` + long.ID
	b.get("/console/").is(200, long.ID).lacks("TAIL", form)
	b.get("/console/approvals/"+long.ID).is(200, "TAIL", form)
}
