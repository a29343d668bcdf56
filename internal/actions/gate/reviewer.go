package gate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

func accountOf(answer store.Answer) store.Account {
	return store.Account{Name: answer.Reviewer, Local: answer.Local}
}

// reviewerOf returns whose answer this is, if what they signed with is still theirs.
func reviewerOf(tx *store.Tx, answer store.Answer, signed proof.Approval) (who store.Reviewer, err error) {
	who, found := store.Reviewer{Name: answer.Reviewer, Key: answer.Key}, true
	if !answer.Local {
		who, found, err = store.Reviewers.Get(tx, accountOf(answer).ID())
	}
	if err != nil {
		return who, err
	} else if !signed.Console {
		if !found || who.Key != answer.Key {
			err = Refuse(policy.Unauthenticated, fmt.Sprintf("that key is not registered for the reviewer %.80q", answer.Reviewer), "register it with: cordon reviewer add NAME --key FILE.pub")
		}
		return who, err
	}
	signs, _, err := store.Signers.Get(tx, accountOf(answer).ID())
	switch {
	case err != nil:
	case !found || signed.Time.Before(who.Added) || signed.Time.Before(signs.Reset):
		err = Refuse(policy.Unauthenticated, fmt.Sprintf("the reviewer %.80q was removed or reset", answer.Reviewer), "")
	case !signed.Attested() && !signs.Has(answer.Key):
		err = Refuse(policy.Unauthenticated, fmt.Sprintf("that passkey is not registered for the reviewer %.80q", answer.Reviewer), "")
	}
	return who, err
}

// noteAttested refuses the server's word for anyone who has a passkey, or their session would do in its place.
func noteAttested(tx *store.Tx, who store.Account) error {
	signs, _, err := store.Signers.Get(tx, who.ID())
	if err != nil {
		return err
	} else if len(signs.Passkeys) > 0 {
		return Refuse(policy.PolicyDenied, who.Name+" has a passkey, and must sign each verdict with it", "if it is lost, an operator runs: cordon reviewer reset NAME")
	}
	signs.Attested = true
	return store.Signers.Put(tx, who.ID(), signs)
}

// MayAttest returns the refusal that Attest would give this person for who they are, or nil.
func MayAttest(a *store.Action, who store.Reviewer, local, hasPasskey bool, verdict string) error {
	answer := store.Answer{Verdict: verdict, Local: local, Separation: separation(a, signing{local: local, console: true, passkey: hasPasskey})}
	return checkReviewer(a, who, answer, a.Question.Answers)
}

func checkReviewer(a *store.Action, who store.Reviewer, answer store.Answer, earlier []store.Answer) error {
	const register = "register one with: cordon reviewer add NAME --key FILE --group GROUP"
	q := a.Question
	same := func(other store.Answer) bool {
		return strings.EqualFold(other.Reviewer, who.Name) || other.Key != "" && (other.Key == who.Key || other.Key == answer.Key)
	}
	named := func(name string) bool { return strings.EqualFold(name, who.Name) || slices.Contains(who.Groups, name) }
	deny := func(reason, fix string) error { return Refuse(policy.PolicyDenied, who.Name+" "+reason, fix) }
	switch approving := answer.Verdict == proof.Approve; {
	case !who.Holds(store.RankReviewer):
		return deny("has the role "+string(who.Rank())+", which gives no verdicts", "change it with: cordon reviewer set "+who.Name+" --role reviewer")
	case strings.EqualFold(who.Name, a.Actor.Name):
		return deny("proposed this action, and cannot also review it", "have another reviewer decide")
	case !who.Covers(a.Actor.Tenant):
		return deny("does not review for the tenant "+a.Actor.Tenant, "")
	case len(q.Reviewers) > 0 && answer.Local: // its name is only what its holder says
		return deny("is the local user, and this tool's reviewers must be registered: "+strings.Join(q.Reviewers, ", "), register+"; then approve with --key")
	case len(q.Reviewers) > 0 && !slices.ContainsFunc(q.Reviewers, named):
		return deny("is not among this tool's reviewers: "+strings.Join(q.Reviewers, ", "), register)
	case slices.ContainsFunc(q.Barred, same):
		return deny("denied this action, so the appeal is for another reviewer", "")
	case approving && slices.ContainsFunc(earlier, same):
		return deny("has already approved this action, and it needs another reviewer", "")
	case approving && q.Production && answer.Separation == proof.SeparationSession:
		return Refuse(policy.ProductionDenied, "production takes no approval that only the server attests", "add a passkey on your account page")
	case approving && q.Production && answer.Separation == proof.SeparationNone:
		return Refuse(policy.ProductionDenied, "production takes no approval by a key that the agent could have read",
			"register a key of your own with: cordon reviewer add NAME --key FILE.pub; then approve with --key")
	}
	return nil
}

// NeedsOwnKey reports whether checkReviewer would refuse a verdict by the local user's key.
func NeedsOwnKey(a *store.Action, verdict string) bool {
	q, local := a.Question, func(answer store.Answer) bool { return answer.Local }
	if q == nil {
		return false
	} else if len(q.Reviewers) > 0 || slices.ContainsFunc(q.Barred, local) {
		return true
	}
	return verdict == proof.Approve && (q.Production && !q.Confined || slices.ContainsFunc(q.Answers, local))
}

// VerdictHint returns the command that gives a verdict on a waiting action.
func VerdictHint(a *store.Action, verdict string) string {
	command := "cordon approve " + a.ID
	if verdict != proof.Approve {
		command = "cordon deny " + a.ID + " --reason TEXT"
	}
	if NeedsOwnKey(a, verdict) {
		command += " --key FILE"
	}
	return command
}
