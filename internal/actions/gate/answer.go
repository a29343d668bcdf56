package gate

import (
	"crypto/ed25519"
	"fmt"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// Question returns the statement that a reviewer signs about a pending action, without the verdict.
func Question(a *store.Action) proof.Approval {
	return proof.Approval{Run: a.Run, Action: a.ID, Digest: a.Digest, Review: a.Question.Review, Time: time.Now(), Expires: a.Expires}
}

// Answer takes a reviewer's signed verdict, and returns the action as that
// leaves it. exposed says that the agent could read the key. That takes a look at the
// host's files, so every route comes here through package reviewkey, which finds it out.
func Answer(s *store.Store, envelope []byte, exposed bool) (a *store.Action, err error) {
	signed, err := proof.OpenApproval(envelope)
	if err != nil {
		return nil, Refuse(policy.InvalidRequest, "the approval cannot be read: "+err.Error(), "")
	}
	if signed.Console {
		return nil, Refuse(policy.InvalidRequest, "only the console gives a verdict in another's name", "sign with the reviewer's own key")
	}
	local, err := s.ReviewerKey()
	if err != nil {
		return nil, err
	}
	return takeAnswer(s, signed, envelope, signed.Key == proof.EncodeKey(local.Public().(ed25519.PublicKey)), exposed)
}

// Attest is Answer for a verdict from the console, whose caller has made sure
// who is signed in. The host signs the statement, with its passkey's assertion if it has one.
func Attest(s *store.Store, who store.Account, statement proof.Approval) (*store.Action, error) {
	statement.Reviewer, statement.Console = who.Name, true
	envelope, err := proof.SignApproval(s.SigningKey(), statement)
	if err != nil {
		return nil, Refuse(policy.InvalidRequest, err.Error(), "")
	}
	return takeAnswer(s, statement, envelope, who.Local, false)
}

func takeAnswer(s *store.Store, signed proof.Approval, envelope []byte, local, exposed bool) (a *store.Action, err error) {
	if _, err := Lapse(s, signed.Action); err != nil {
		return nil, err
	}
	answer := store.Answer{Reviewer: signed.Reviewer, Key: signed.ReviewerKey(), Verdict: signed.Verdict, Reason: signed.Reason, Local: local, Envelope: string(envelope)}
	err = s.Atomically(func(tx *store.Tx) (err error) {
		if a, err = tx.Action(signed.Action); err != nil {
			return err
		} else if a.Status != store.Pending {
			return notPending(a)
		}
		answer.Separation = separation(a, signing{exposed: exposed, local: local, console: signed.Console, passkey: signed.Passkey != nil})
		if a.Approved() && answer.Verdict == proof.Approve {
			return Refuse(policy.Conflict, "action "+a.ID+" has all the approvals that it needs", "")
		} else if err := checkAnswer(tx, a, answer, a.Question.Answers); err != nil {
			return err
		} else if signed.Attested() {
			if err := noteAttested(tx, accountOf(answer)); err != nil {
				return err
			}
		}
		return noteAnswer(tx, a, answer)
	})
	if err != nil {
		return nil, err
	}
	a.Version++
	return a, s.Peers.NotifyChange()
}

// A signing says how a verdict was signed.
type signing struct {
	exposed bool // with a key that the agent could read
	local   bool // as the local user
	console bool // in the console
	passkey bool
}

// separation names what kept an action's agent from signing a verdict itself.
func separation(a *store.Action, by signing) string {
	switch {
	case by.exposed:
		return proof.SeparationNone
	case by.console && !by.passkey:
		return proof.SeparationSession
	case !by.local || by.passkey:
		return proof.SeparationOwnKey
	case a.Question.Confined:
		return proof.SeparationSandbox
	}
	return proof.SeparationNone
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
		a.Question.Answers = append(a.Question.Answers, answer)
		if a.Approved() {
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
		return errPending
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
	want := Question(a)
	signed, err := proof.OpenApproval([]byte(answer.Envelope))
	if err != nil || signed.Run != want.Run || signed.Action != want.Action || signed.Digest != want.Digest || signed.Review != want.Review ||
		signed.Reviewer != answer.Reviewer || signed.ReviewerKey() != answer.Key || signed.Verdict != answer.Verdict {
		return Refuse(policy.ApprovalStale, "the signature is for something other than action "+a.ID+" as it stands", "")
	} else if !time.Now().Before(signed.Expires) {
		return Refuse(policy.Expired, "the approval has expired", "")
	}
	who, err := reviewerOf(tx, answer, signed)
	if err != nil {
		return err
	}
	return checkReviewer(a, who, answer, earlier)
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
	return a, s.Peers.NotifyChange()
}
