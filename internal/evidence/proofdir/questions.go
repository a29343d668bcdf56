package proofdir

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// clockSlack is how long after an expiry an event may be stamped.
const clockSlack = 30 * time.Second

// Approvals is what a run's reviewers were asked, and what they said.
type Approvals struct {
	Asked       int64    `json:"asked,omitempty"`
	Admitted    int64    `json:"admitted,omitempty"`
	Appeals     int64    `json:"appeals,omitempty"`
	Unseparated int64    `json:"unseparated,omitempty"` // approvals by a key that the agent could have used
	Attested    int64    `json:"attested,omitempty"`    // approvals with no key of the reviewer's
	List        []Signed `json:"list,omitempty"`
	More        int64    `json:"more,omitempty"` // verdicts that found the list full
}

// A Signed is one reviewer's verdict.
type Signed struct {
	Action     string    `json:"action"`
	Type       string    `json:"type"`
	Resource   string    `json:"resource"`
	Digest     string    `json:"digest"`
	Review     string    `json:"review"`
	Reviewer   string    `json:"reviewer"`
	Key        string    `json:"key"` // empty if the verdict is only attested
	Passkey    bool      `json:"passkey,omitempty"`
	Verdict    string    `json:"verdict"`
	Separation string    `json:"separation"`
	Time       time.Time `json:"time"`
}

// A question is an action that was put to reviewers, and may still be admitted.
type question struct {
	shown
	kind, resource, actor string
	needs                 int
	expires               time.Time
	production            bool

	approvals        []answer // since the last denial
	denier           answer
	denied, appealed bool
}

// shown ties a review to the proposal in it.
type shown struct{ review, digest string }

type answer struct {
	name, key, separation string
	expires               time.Time
}

func (a answer) sameReviewer(b answer) bool {
	return a.key != "" && a.key == b.key || strings.EqualFold(a.name, b.name)
}

// Roughly the bytes that a reader holds for an open question, for each answer to it, and for a closed one.
const questionSize, answerSize, closedSize = 1000, 400, 100

func (t *tally) noteAsk(e proof.Event) error {
	var d struct {
		Digest, Review string
		Approvals      int
		Expires        time.Time
		Production     bool
	}
	if err := e.ReadDetail(&d); err != nil {
		return err
	}
	if _, again := t.questions[e.Action]; again {
		t.forbid(e, "approval", "action %q was asked about twice", e.Action)
		return nil
	} else if !proof.IsDigest(d.Digest) || !proof.IsDigest(d.Review) || d.Approvals < 1 {
		t.forbid(e, "approval", "it names no digest, review or number of approvals")
		return nil
	}
	q := &question{shown: shown{d.Review, d.Digest}, kind: clip(e.Type, 40), resource: clip(e.Resource, 300), actor: clip(e.Actor, maxName),
		needs: d.Approvals, expires: d.Expires, production: d.Production}
	t.Approvals.Asked++
	if len(t.reviews) <= maxAttachments {
		t.reviews[q.shown] = true
	}
	t.questions[e.Action], t.held = q, t.held+questionSize
	return nil
}

// attachReviews has the proof hold what each reviewer was shown.
func (t *tally) attachReviews() error {
	if len(t.reviews) > maxAttachments {
		return fmt.Errorf("the run is over the limit of %d reviews that can be disclosed", maxAttachments)
	}
	for s := range t.reviews {
		t.attachments[s.review] = true
	}
	return nil
}

func (t *tally) noteApproval(e proof.Event) {
	envelope, _ := e.Detail["envelope"].(string)
	separation, _ := e.Detail["separation"].(string)
	a, err := proof.OpenApproval([]byte(envelope))
	q := t.questions[e.Action]
	if err == nil {
		err = t.checkApproval(e, q, a, separation)
	}
	if err != nil {
		t.forbid(e, "approval", "%v", err)
		return
	}
	said := answer{clip(a.Reviewer, maxName), strings.TrimSpace(a.ReviewerKey()), separation, a.Expires}
	if a.Verdict == proof.Deny {
		t.held -= answerSize * len(q.approvals)
		q.denied, q.denier, q.approvals = true, said, nil
	} else {
		q.approvals, t.held = append(q.approvals, said), t.held+answerSize
		if separation == proof.SeparationNone {
			t.Approvals.Unseparated++
		} else if a.Attested() {
			t.Approvals.Attested++
		}
	}
	if len(t.Approvals.List) == maxListed {
		t.Approvals.More++
		return
	}
	t.Approvals.List = append(t.Approvals.List, Signed{e.Action, q.kind, q.resource, q.digest, q.review, said.name, said.key, a.Passkey != nil, a.Verdict, separation, e.Time})
}

func (t *tally) checkApproval(e proof.Event, q *question, a proof.Approval, separation string) error {
	if q == nil || q.denied {
		return fmt.Errorf("action %q was not waiting for a reviewer", e.Action)
	}
	if field := differs([][3]string{{"run", a.Run, t.Run}, {"action", a.Action, e.Action}, {"digest", a.Digest, q.digest},
		{"review", a.Review, q.review}, {"reviewer", a.Reviewer, e.Actor}, {"verdict", a.Verdict, e.Outcome}}); field != "" {
		return fmt.Errorf("the signature is for another %s", field)
	}
	key, err := proof.DecodeKey(a.Key)
	switch {
	case err != nil || proof.EncodeKey(key) != strings.TrimSpace(a.Key): // or one key could count twice
		return errors.New("the reviewer's key is not in its one spelling")
	case a.Attested() != (separation == proof.SeparationSession):
		return errors.New("the separation is session if, and only if, the server alone attests the verdict")
	case !a.Attested() && separation != proof.SeparationNone && separation != proof.SeparationSandbox && separation != proof.SeparationOwnKey:
		return fmt.Errorf("the separation %.40q is not none, sandbox or own-key", separation)
	case len(q.approvals) == maxListed:
		return fmt.Errorf("the action is over the limit of %d approvals", maxListed)
	}
	signedWith := cmp.Or(strings.TrimSpace(a.ReviewerKey()), proof.TrustAttested)
	listed := func(k proof.TrustedKey) bool {
		return k.Encoded() == signedWith && strings.EqualFold(k.Name, a.Reviewer)
	}
	switch {
	case len(t.reviewers) == 0 || slices.ContainsFunc(t.reviewers, listed):
		return nil
	case a.Attested():
		return fmt.Errorf("only the server attests the verdict of %.80q, and the trust file has no line \"reviewer NAME %s\" for them", a.Reviewer, proof.TrustAttested)
	case a.Passkey != nil:
		return fmt.Errorf("the trust file has no reviewer %.80q with the passkey %s", a.Reviewer, proof.PasskeyID(signedWith))
	}
	return fmt.Errorf("the trust file has no reviewer %.80q with the key %s", a.Reviewer, proof.KeyID(key))
}

func (t *tally) noteAppeal(e proof.Event) {
	q := t.questions[e.Action]
	if q == nil || !q.denied || q.appealed {
		t.forbid(e, "approval", "action %q cannot be appealed: that is possible once, after a denial", e.Action)
		return
	}
	q.denied, q.appealed = false, true
	t.Approvals.Appeals++
	if c, ok := t.calls[e.Action]; ok {
		c.status = statusPending
		t.calls[e.Action] = c
	}
}

// noteAnswered follows an asked action to its decision, or to its expiry.
func (t *tally) noteAnswered(e proof.Event) {
	q, asked := t.questions[e.Action]
	if asked && e.Decision == "allow" {
		if err := t.checkAdmission(e, q); err != nil {
			t.forbid(e, "approval", "action %q was admitted %v", e.Action, err)
		}
		t.Approvals.Admitted++
	}
	if q != nil && (!q.denied || q.appealed) { // else it may be appealed
		t.held -= questionSize - closedSize + answerSize*len(q.approvals)
		t.questions[e.Action] = nil
	}
}

func (t *tally) checkAdmission(e proof.Event, q *question) error {
	switch {
	case q == nil:
		return errors.New("after it had been admitted, refused or had expired")
	case q.denied:
		return errors.New("after a reviewer had denied it")
	case e.Detail["digest"] != q.digest || clip(e.Type, 40) != q.kind || clip(e.Resource, 300) != q.resource:
		return errors.New("with another digest, type or resource than was asked about")
	case e.Time.After(q.expires.Add(clockSlack)):
		return errors.New("after it had expired")
	}
	for i, a := range q.approvals {
		switch {
		case strings.EqualFold(a.name, q.actor) || t.Kind == runGranted && strings.EqualFold(a.name, t.Actor):
			return errors.New("on its own actor's approval")
		case slices.ContainsFunc(q.approvals[:i], a.sameReviewer):
			return errors.New("with one reviewer counted twice")
		case q.appealed && a.sameReviewer(q.denier):
			return errors.New("on appeal, by the reviewer who had denied it")
		case e.Time.After(a.expires.Add(clockSlack)):
			return errors.New("on an approval that had expired")
		case q.production && a.separation == proof.SeparationSession:
			return errors.New("to production, on an approval that only the server attests")
		case q.production && a.separation == proof.SeparationNone:
			return errors.New("to production, by a key that nothing separated from the agent")
		}
	}
	if len(q.approvals) < q.needs {
		return fmt.Errorf("with %d of the %s that it needed", len(q.approvals), plural(q.needs, "approval"))
	}
	return nil
}
