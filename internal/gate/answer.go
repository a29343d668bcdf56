package gate

import (
	"crypto/ed25519"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/policy"
	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// Question returns the statement that a reviewer signs about a pending action, without the verdict.
func Question(a *store.Action) proof.Approval {
	return proof.Approval{Run: a.Run, Action: a.ID, Digest: a.Digest, Review: a.Question.Review, Time: time.Now(), Expires: a.Expires}
}

// Answer takes a reviewer's signed verdict, and returns the action as that
// leaves it. exposed says that the agent could read the key.
func Answer(s *store.Store, envelope []byte, exposed bool) (a *store.Action, err error) {
	signed, err := proof.OpenApproval(envelope)
	if err != nil {
		return nil, Refuse(policy.InvalidRequest, "the approval cannot be read: "+err.Error(), "")
	}
	local, err := s.ReviewerKey()
	if err != nil {
		return nil, err
	}
	if _, err := Lapse(s, signed.Action); err != nil {
		return nil, err
	}
	answer := store.Answer{Reviewer: signed.Reviewer, Key: signed.Key, Verdict: signed.Verdict, Reason: signed.Reason, Envelope: string(envelope)}
	isLocal := signed.Key == proof.EncodeKey(local.Public().(ed25519.PublicKey))
	err = s.Atomically(func(tx *store.Tx) (err error) {
		if a, err = tx.Action(signed.Action); err != nil {
			return err
		} else if a.Status != store.Pending {
			return notPending(a)
		}
		switch answer.Separation = proof.SeparationNone; {
		case exposed:
		case !isLocal:
			answer.Separation = proof.SeparationOwnKey
		case a.Question.Confined:
			answer.Separation = proof.SeparationSandbox
		}
		if answer.Local = isLocal; a.Approved() && answer.Verdict == proof.Approve {
			return Refuse(policy.Conflict, "action "+a.ID+" has all the approvals that it needs", "")
		} else if err := checkAnswer(tx, a, answer, a.Question.Answers); err != nil {
			return err
		}
		return noteAnswer(tx, a, answer)
	})
	if err != nil {
		return nil, err
	}
	a.Version++
	return a, s.Ring()
}

func notPending(a *store.Action) *Refusal {
	if a.Status == store.Expired {
		return Refuse(policy.Expired, "action "+a.ID+" has expired: "+a.Message, "")
	}
	return Refuse(policy.Conflict, fmt.Sprintf("action %s does not wait for a reviewer: it is %s", a.ID, a.Status), "")
}

func noteAnswer(tx *store.Tx, a *store.Action, answer store.Answer) error {
	e := proof.Event{
		Kind: proof.KindApproval, Action: a.ID, Actor: answer.Reviewer, Outcome: answer.Verdict,
		Detail: map[string]any{"envelope": answer.Envelope, "separation": answer.Separation},
	}
	if err := tx.Append(a.Run, e); err != nil {
		return err
	}
	if answer.Verdict == proof.Approve {
		if a.Question.Answers = append(a.Question.Answers, answer); a.Approved() {
			a.Message = "it is approved, and has not run yet"
		}
		return tx.Save(a)
	}
	reason, fix := answer.Reviewer+" denied it", ""
	if answer.Reason != "" {
		reason += ": " + answer.Reason
	}
	if mayAppeal(a) {
		fix = "appeal once to another reviewer, with a reason"
	}
	a.Question.Barred, a.Question.Answers = append(a.Question.Barred, answer), nil
	return closePending(tx, a, Refuse(policy.ApprovalRejected, reason, fix))
}

// checkAnswers is made again when the approvals are used, as a reviewer may have been removed.
func checkAnswers(tx *store.Tx, a *store.Action) error {
	if !a.Approved() {
		return errParked
	}
	for i, answer := range a.Question.Answers {
		if err := checkAnswer(tx, a, answer, a.Question.Answers[:i]); err != nil {
			return stale(err.Error())
		} else if answer.Verdict != proof.Approve {
			return stale("it was denied")
		}
	}
	return nil
}

func checkAnswer(tx *store.Tx, a *store.Action, answer store.Answer, earlier []store.Answer) error {
	q, want := a.Question, Question(a)
	signed, err := proof.OpenApproval([]byte(answer.Envelope))
	if err != nil || signed.Run != want.Run || signed.Action != want.Action || signed.Digest != want.Digest || signed.Review != want.Review ||
		signed.Reviewer != answer.Reviewer || signed.Key != answer.Key || signed.Verdict != answer.Verdict {
		return Refuse(policy.ApprovalStale, "the signature is for something other than action "+a.ID+" as it stands", "")
	} else if !time.Now().Before(signed.Expires) {
		return Refuse(policy.Expired, "the approval has expired", "")
	}
	who, err := reviewerOf(tx, answer)
	if err != nil {
		return err
	}
	same := func(other store.Answer) bool {
		return strings.EqualFold(other.Reviewer, who.Name) || other.Key == who.Key
	}
	named := func(name string) bool { return strings.EqualFold(name, who.Name) || slices.Contains(who.Groups, name) }
	deny := func(reason, fix string) error { return Refuse(policy.PolicyDenied, who.Name+" "+reason, fix) }
	switch approving := answer.Verdict == proof.Approve; {
	case strings.EqualFold(who.Name, a.Actor.Name):
		return deny("proposed this action, and cannot also review it", "have another reviewer decide")
	case len(who.Tenants) > 0 && !slices.Contains(who.Tenants, a.Actor.Tenant):
		return deny("does not review for the tenant "+a.Actor.Tenant, "")
	case len(q.Reviewers) > 0 && answer.Local: // its name is only what its holder says
		return deny("used the local key, and this tool's reviewers must be registered: "+strings.Join(q.Reviewers, ", "),
			"register one with: cordon reviewer add NAME --key FILE --group GROUP; then approve with --key")
	case len(q.Reviewers) > 0 && !slices.ContainsFunc(q.Reviewers, named):
		return deny("is not among this tool's reviewers: "+strings.Join(q.Reviewers, ", "), "register one with: cordon reviewer add NAME --key FILE --group GROUP")
	case slices.ContainsFunc(q.Barred, same):
		return deny("denied this action, so the appeal is for another reviewer", "")
	case approving && slices.ContainsFunc(earlier, same):
		return deny("has already approved this action, and it needs another reviewer", "")
	case approving && q.Production && answer.Separation == proof.SeparationNone:
		return Refuse(policy.ProductionDenied, "production takes no approval by a key that the agent could have read",
			"register a key of your own with: cordon reviewer add NAME --key FILE.pub; then approve with --key")
	}
	return nil
}

func reviewerOf(tx *store.Tx, answer store.Answer) (store.Reviewer, error) {
	if answer.Local {
		return store.Reviewer{Name: answer.Reviewer, Key: answer.Key}, nil
	}
	who, found, err := store.Reviewers.Get(tx, strings.ToLower(answer.Reviewer))
	if err == nil && (!found || who.Key != answer.Key) {
		err = Refuse(policy.Unauthenticated, fmt.Sprintf("that key is not registered for the reviewer %.80q", answer.Reviewer), "register it with: cordon reviewer add NAME --key FILE.pub")
	}
	return who, err
}

func mayAppeal(a *store.Action) bool { return !a.Question.Held && a.Question.Appeal == "" }

// Appeal puts a denied action back in the queue, once, for reviewers other than the one who denied it.
func Appeal(s *store.Store, id, by, reason string) (a *store.Action, err error) {
	if strings.TrimSpace(reason) == "" || len(reason) > proof.MaxReason {
		return nil, Refuse(policy.InvalidRequest, fmt.Sprintf("an appeal needs a reason, of at most %d bytes", proof.MaxReason), "")
	}
	err = s.Atomically(func(tx *store.Tx) (err error) {
		if a, err = tx.Action(id); err != nil {
			return err
		} else if a.Code != string(policy.ApprovalRejected) {
			return Refuse(policy.Conflict, "no reviewer has denied action "+id, "")
		} else if !mayAppeal(a) {
			return Refuse(policy.Conflict, "action "+id+" cannot be appealed: that is possible once, and only for a tool call", "")
		} else if a.Claim == nil && !a.Read { // or it could run beside its repeat
			return Refuse(policy.Conflict, "action "+id+" has been proposed again since", "")
		} else if over, err := overdue(s, tx, a); err != nil {
			return err
		} else if over != nil {
			return over
		} else if err := checkRoom(tx, a.Run); err != nil {
			return err
		}
		a.Status, a.Ended, a.Question.Appeal = store.Pending, time.Time{}, reason
		a.Code, a.Message, a.Fix = string(policy.ApprovalRequired), "it was appealed, and waits for another reviewer", ""
		if err := tx.Save(a); err != nil {
			return err
		}
		// The reason is an agent's text, which may quote arguments.
		return tx.Append(a.Run, proof.Event{Kind: proof.KindAppeal, Action: id, Actor: by, Detail: map[string]any{"reason": proof.Digest([]byte(reason))}})
	})
	if err != nil {
		return nil, err
	}
	a.Version++
	return a, s.Ring()
}
