package actioncmd

import (
	"cmp"
	"crypto"
	"crypto/ed25519"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/signer"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/reviewkey"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

const anAction = "an action: an id from cordon approvals, or the start of one"

type verdictFlags struct{ verdict, key, as, reason, digest string }

func ApproveCommand(a *invoke.Invocation) *cobra.Command {
	return verdictCommand(a, proof.Approve, "Sign an approval of exactly this action")
}

func DenyCommand(a *invoke.Invocation) *cobra.Command {
	return verdictCommand(a, proof.Deny, "Refuse an action that waits, and tell the agent why")
}

func verdictCommand(a *invoke.Invocation, verdict, short string) *cobra.Command {
	f := verdictFlags{verdict: verdict}
	command := a.AsOperator(verdict+" ACTION", short, invoke.NeedsOne(anAction), func(d operator.Service, args []string) error { return giveVerdict(a, d, args[0], f) })
	flags := command.Flags()
	flags.StringVar(&f.key, "key", "", "sign with the key in `FILE`; a public one signs through ssh-agent (default: $CORDON_REVIEWER_KEY, else the local key)")
	flags.StringVar(&f.as, "as", "", "sign as the registered reviewer `NAME`, through ssh-agent")
	flags.StringVar(&f.reason, "reason", "", "the `TEXT` of the reason, which goes on record")
	flags.StringVar(&f.digest, "digest", "", "refuse unless the action has this `DIGEST`")
	command.MarkFlagsMutuallyExclusive("key", "as")
	return command
}

func giveVerdict(a *invoke.Invocation, d operator.Service, ref string, f verdictFlags) error {
	if f.digest != "" && !proof.IsDigest(f.digest) {
		return &statedir.InputError{Msg: "--digest takes sha256: and 64 hexadecimal digits"}
	} else if len(f.reason) > proof.MaxReason {
		return &statedir.InputError{Msg: fmt.Sprintf("--reason is over the limit of %d bytes", proof.MaxReason)}
	}
	q, err := findQuestion(a, ref)
	if err != nil {
		return err
	} else if f.digest != "" && f.digest != q.Digest {
		return gate.Refuse(policy.ApprovalStale, "action "+q.ID+" has another digest, "+q.Digest, "see: cordon approvals "+q.ID)
	}
	if _, err := q.card(false).WriteTo(os.Stderr); err != nil {
		return err
	}
	action, separation, err := signVerdict(a, d, q.Action, f)
	if err != nil {
		return err
	} else if separation == proof.SeparationNone && f.verdict == proof.Approve {
		invoke.Say("nothing separated this key from the agent, and the proof will say so; for a key of your own, see: cordon reviewer add --help")
	}
	action, next, words := whatNext(a, action)
	return a.Report(struct {
		actionJSON
		Next string `json:"next"`
	}{actionToJSON(action), next}, "%s", words)
}

func signVerdict(a *invoke.Invocation, d operator.Service, action *store.Action, f verdictFlags) (after *store.Action, separation string, err error) {
	if f.as == "" {
		f.key = cmp.Or(f.key, os.Getenv("CORDON_REVIEWER_KEY"))
	}
	key, name, err := f.reviewer(d)
	if err != nil {
		return nil, "", err
	}
	if f.key != "" {
		if err := reviewkey.NoteKeyFile(a.State, proof.EncodeKey(key.Public().(ed25519.PublicKey)), f.key); err != nil {
			return nil, "", err
		}
	}
	statement := gate.Question(action)
	statement.Reviewer, statement.Verdict, statement.Reason = name, f.verdict, f.reason
	envelope, err := proof.SignApproval(key, statement)
	if err != nil {
		return nil, "", err
	}
	if after, err = reviewkey.TakeVerdict(a.State, envelope); err == nil && f.verdict == proof.Approve {
		separation = after.Question.Answers[len(after.Question.Answers)-1].Separation
	}
	return after, separation, err
}

// reviewer returns the key that the flags choose, and whose it is.
func (f verdictFlags) reviewer(d operator.Service) (key crypto.Signer, name string, err error) {
	local, err := d.Store.ReviewerKey()
	switch {
	case err != nil:
		return nil, "", err
	case f.as != "":
		return reviewerInAgent(d.Store, f.as)
	case f.key == "":
		return local, d.By, nil
	}
	key, err = invoke.ReadSigner(f.key)
	if err != nil || local.Equal(key) {
		return key, d.By, err
	}
	public := key.Public().(ed25519.PublicKey)
	all, err := store.Reviewers.List(d.Store)
	for _, r := range all {
		if r.Key == proof.EncodeKey(public) {
			return key, r.Name, err
		}
	}
	return nil, "", cmp.Or[error](err, gate.Refuse(policy.Unauthenticated, "no reviewer has the key "+proof.KeyID(public), "register it with: cordon reviewer add NAME --key FILE.pub"))
}

func reviewerInAgent(s *store.Store, name string) (crypto.Signer, string, error) {
	r, found, err := store.Reviewers.Read(s, strings.ToLower(name))
	if err != nil {
		return nil, "", err
	} else if !found {
		return nil, "", gate.Refuse(policy.NotFound, "there is no reviewer "+name, "see: cordon reviewer list")
	}
	if r.Key == "" {
		return nil, "", &statedir.InputError{Msg: "the reviewer " + r.Name + " has no key", Hint: "they review in the console: cordon console link " + r.Name}
	}
	public, err := proof.DecodeKey(r.Key)
	if err != nil {
		return nil, "", err
	}
	key, err := signer.FromAgent(public)
	if err != nil {
		return nil, "", &statedir.InputError{Msg: "--as " + name + ": " + err.Error()}
	}
	return key, r.Name, nil
}

// startWithin is how long approve watches for a gateway to take the action up.
const startWithin = time.Second

// whatNext says where a verdict leaves an action, in a word for scripts and in a sentence.
func whatNext(a *invoke.Invocation, action *store.Action) (now *store.Action, next, words string) {
	id, q := action.ID, action.Question
	if action.Status != store.Pending {
		return action, "denied", "denied " + id + "; nothing ran, and the agent is told"
	} else if !action.Approved() {
		return action, "reviewer", fmt.Sprintf("approved %s; it needs %s more, from another reviewer", id, invoke.Count(q.Count-len(q.Answers), "approval"))
	}
	if standing, err := a.State.Store.Authority(action.Run); err == nil && standing.Pause != nil {
		return action, "paused", fmt.Sprintf("approved %s, but %s is paused; it runs after: %s", id, standing.Pause.Name(), standing.Pause.ResumeLine())
	}
	for end := time.Now().Add(startWithin); action.Status == store.Pending && action.BlockedBy == "" && time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		if later, err := a.State.Store.Action(id); err == nil {
			action = later
		}
	}
	switch {
	case action.Status.Final():
		return action, "ended", invoke.Because(fmt.Sprintf("approved %s, and it is now %s", id, action.Status), action.Message)
	case action.Status == store.Pending && action.BlockedBy != "":
		return action, "blocked", fmt.Sprintf("approved %s, but it waits until the outcome of action %s is known; see: cordon approvals %[2]s", id, action.BlockedBy)
	case action.Status == store.InFlight || action.Worker != "":
		return action, "running", "approved " + id + ", and it runs now; follow it with: cordon show " + id
	}
	return action, "gateway", fmt.Sprintf("approved %s; no gateway has started it yet. It runs if cordon serve has its contract before %s", id, invoke.Deadline(action.Expires))
}

func AppealCommand(a *invoke.Invocation) *cobra.Command {
	var reason string
	command := a.AsOperator("appeal ACTION --reason TEXT", "Put a denied action to another reviewer, once", invoke.Required("reason", invoke.NeedsOne(anAction)),
		func(d operator.Service, args []string) error {
			action, err := d.Store.ResolveAction(args[0])
			if err == nil {
				action, err = gate.Appeal(d.Store, action.ID, d.By, reason)
			}
			if err != nil {
				return err
			}
			return a.Report(actionToJSON(action), "action %s waits again, for a reviewer other than the one who denied it", action.ID)
		})
	command.Flags().StringVar(&reason, "reason", "", "the `TEXT` that the next reviewer is shown")
	return command
}
