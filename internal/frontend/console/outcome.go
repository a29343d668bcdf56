package console

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// A summary says where an action stands, in a word and in a sentence. Its tone is good only if the action was done.
type summary struct{ Word, Tone, Sentence string }

// endings has the summary of each status from which no reviewer is asked.
var endings = map[store.Status]summary{
	store.InFlight:       {"running", "info", "It is being sent, and its outcome is not in yet."},
	store.Verified:       {"verified", "good", "It was done, and reading back confirms it."},
	store.Executed:       {"executed", "good", "It was done."},
	store.Shadowed:       {"shadowed", "quiet", "It was recorded, and not sent."},
	store.NoEffect:       {"failed", "bad", "It failed."},
	store.Mismatch:       {"mismatch", "bad", "It was sent, and the state afterwards is not what was expected."},
	store.RolledBack:     {"rolled back", "warn", "It was sent, and then undone."},
	store.RollbackFailed: {"rollback failed", "bad", "It was sent, and undoing it did not succeed."},
	store.Unknown:        {"unknown", "warn", "It may or may not have happened."},
	store.Expired:        {"expired", "warn", "It expired, and was not sent."},
	store.Rejected:       {"refused", "bad", "It was refused, and not sent."},
}

// settledAsNotDone matches the message of operator.Service.Settle, which is all that tells such an action from one that failed.
var settledAsNotDone = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\S+ found that it did not happen(:|$)`) })

func summaryOf(a *store.Action) summary {
	switch pending := a.Status == store.Pending && a.Question != nil; {
	case pending && !time.Now().Before(a.Expires):
		return endings[store.Expired]
	case pending && a.Approved() && a.BlockedBy != "":
		return summary{"blocked", "warn", "It is approved, and waits for a write of unknown outcome."}
	case pending && a.Approved():
		return summary{"approved", "info", "It is approved, and no gateway has taken it up yet."}
	case pending && len(a.Question.Answers) > 0:
		return summary{left(a.Expires), "quiet", fmt.Sprintf("It has %d of the %s that it needs.", len(a.Question.Answers), safetext.Count(a.Question.Count, "approval"))}
	case pending:
		return summary{left(a.Expires), "quiet", "It waits for a verdict."}
	case a.Status == store.Rejected && a.Code == string(policy.ApprovalRejected):
		return summary{"denied", "bad", "It was denied, and not sent."}
	case a.Status == store.Rejected && a.Code == string(policy.ApprovalStale):
		return summary{"stale", "warn", "The approval no longer fitted, so it was not sent."}
	case a.Status == store.NoEffect && settledAsNotDone().MatchString(a.Message):
		return summary{"did not happen", "warn", "It was settled: it did not happen."}
	}
	if s, known := endings[a.Status]; known {
		return s
	}
	return summary{string(a.Status), "warn", "It is " + string(a.Status) + "."}
}

// An outcome is the part of an action's page that changes while it is open.
type outcome struct {
	summary
	Moving    bool // it is likely to change within moments
	Untaken   bool // it is approved, and needs only a gateway
	Paused    bool
	Ended     bool
	Sent      bool
	Request   string
	Fix       string // what to do about it
	Verdicts  []store.Answer
	Answer    []field // the target's
	State     []field // as it was last read
	Cut       bool    // not all of the answer or the state is shown
	Obstacle  *row    // the write of unknown outcome that is in its way
	Concealed bool    // there is one, but not of the person's tenants
}

func (v *visit) outcome(a *store.Action) (o outcome, err error) {
	standing, err := v.store.Authority(a.Run)
	if err != nil {
		return o, err
	}
	name, args := v.describe(a)
	o = outcome{summary: summaryOf(a), Paused: standing.Pause != nil && a.Status == store.Pending, Ended: a.Status.Final(),
		Sent:    !slices.Contains([]store.Status{store.Pending, store.Rejected, store.Expired, store.Shadowed}, a.Status),
		Request: safetext.Shorten(name, 300) + " " + brief(args)}
	o.Untaken = a.Status == store.Pending && a.Approved() && time.Now().Before(a.Expires) && !o.Paused && a.BlockedBy == ""
	o.Moving = a.Status == store.InFlight || o.Untaken
	if a.Fix != gate.SettleHint(a.ID) { // the page has buttons for that, or says who does
		o.Fix = a.Fix
	}
	if a.Question != nil {
		o.Verdicts = slices.Concat(a.Question.Barred, a.Question.Answers)
	}
	if o.Sent {
		o.Answer, o.State = o.answer(a.Result), o.clipped(a.After)
	} else if a.Code == string(policy.ApprovalStale) { // the reading that no longer fitted
		o.State = o.clipped(a.Before)
	}
	if a.BlockedBy == "" || o.Sent {
		return o, nil
	}
	obstacle, err := v.readable(a.BlockedBy)
	o.Concealed = obstacle == nil
	if !o.Concealed {
		o.Obstacle = new(v.row(obstacle))
	}
	return o, err
}

// answer shows an answer that is one string, such as a page of HTML, as that text and not as JSON.
func (o *outcome) answer(raw json.RawMessage) []field {
	var text string
	if json.Unmarshal(raw, &text) != nil || text == "" {
		return o.clipped(raw)
	}
	return []field{{JSON: o.clip(text)}}
}

func (o *outcome) clipped(raw json.RawMessage) []field {
	if len(raw) <= answerBytes {
		return fieldsOf(raw)
	}
	return []field{{JSON: o.clip(string(raw))}}
}

func (o *outcome) clip(text string) string {
	if len(text) <= answerBytes {
		return text
	}
	o.Cut = true
	return strings.ToValidUTF8(text[:answerBytes], "") + "..."
}

// settle records what a person found had become of a write of unknown outcome.
func (v *visit) settle() error {
	finding := v.field("finding")
	if finding != "happened" && finding != "did-not-happen" {
		return invalid("the finding is not happened or did-not-happen")
	}
	if _, err := v.asOperator().Settle(v.action.ID, finding == "happened", storable(strings.TrimSpace(v.field("reason")))); err != nil {
		return err
	}
	return v.goTo(actionPage(v.action.ID))
}
