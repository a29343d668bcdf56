package proofdir

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// A tally turns a run's events into Facts, in bounded memory.
type tally struct {
	Facts
	attachments map[string]bool
	// fault is the first event that the protocol forbids. It does not stop an
	// export, so that such a log can still be examined.
	fault error

	private    int64 // events that bind private text
	kept       int
	contacts   map[contactKey]int // position in its list
	challenges map[string]Verdict // by nonce, until answered
	issued     map[string]bool
	receipts   map[string]Verdict // by digest
	open       map[string]int     // actions with no outcome yet: a promotion's position, or -1 for an undo

	contracts   map[string]bool      // that may decide an action
	lastAllowed map[string]time.Time // by each of those
	calls       map[string]call
	callCounts  map[CallCount]int    // position in its list
	questions   map[string]*question // nil once it can no longer be admitted
	reviews     map[shown]bool       // stops growing just over maxAttachments
	reviewers   []proof.TrustedKey   // if any, only these may sign
	held        int                  // about how many bytes calls and questions take
}

type contactKey struct {
	Contact
	allowed bool
}

func newTally() *tally {
	return &tally{attachments: map[string]bool{}, contacts: map[contactKey]int{}, challenges: map[string]Verdict{},
		issued: map[string]bool{}, receipts: map[string]Verdict{}, open: map[string]int{}, contracts: map[string]bool{},
		lastAllowed: map[string]time.Time{},
		calls:       map[string]call{}, callCounts: map[CallCount]int{}, questions: map[string]*question{}, reviews: map[shown]bool{}}
}

func (t *tally) forbid(e proof.Event, binding, format string, args ...any) {
	if t.fault == nil {
		t.fault = broken(binding, "event %d: %s", e.Seq, fmt.Sprintf(format, args...))
	}
}

func (t *tally) add(raw []byte) error {
	e, err := proof.ParseEvent(raw)
	if err != nil {
		return err
	}
	if (e.Seq == 1) != (e.Kind == proof.KindStart) {
		return errors.New("a log has one start, which comes first")
	}
	if len(e.Action) > maxID {
		return errors.New("an action's id is too long")
	} else if t.held > maxHeld {
		return errors.New("too many actions are open, or were put to reviewers")
	}
	if e.Seq > 1 && e.Kind != proof.KindContract && e.ContractDigest != "" && e.ContractDigest != t.ContractDigest && !t.contracts[e.ContractDigest] {
		t.forbid(e, "contract", "it is under another contract than the run")
	}
	if e.HasPrivateText() {
		t.private++
	}
	if err := t.noteAttachments(e); err != nil {
		return err
	}
	switch {
	case e.Kind == proof.KindLookup:
		name, _ := e.Detail["name"].(string)
		t.count(false, Contact{Type: e.Kind, Resource: name}, 1)
		return nil
	case e.Kind == proof.KindRepeated:
		return t.noteRepeated(e)
	case e.Kind == proof.KindAction && e.Type != "promote" && e.Type != "undo":
		return t.noteAction(e)
	case e.Kind == proof.KindOutcome:
		t.noteAnswered(e)
		t.noteCallOutcome(e)
		t.noteOutcome(e)
		return nil
	case e.Kind == proof.KindAction:
		t.noteAnswered(e)
	}
	kept, err := t.keep(e)
	if kept {
		t.kept += len(raw)
	}
	if t.kept > maxKept {
		return errors.New("the events of results, receipts and promotions are over the size limit of 16 MiB")
	}
	return err
}

func (t *tally) noteAction(e proof.Event) error {
	if e.Decision == "allow" && t.contracts[e.ContractDigest] && e.Time.After(t.lastAllowed[e.ContractDigest]) {
		t.lastAllowed[e.ContractDigest] = e.Time
	}
	if e.Decision != "ask" {
		t.noteAnswered(e)
		t.count(e.Decision == "allow", Contact{Type: e.Type, Resource: Endpoint(e), Code: e.Code}, 1)
	} else if err := t.noteAsk(e); err != nil {
		return err
	}
	if e.Type != proof.ToolAction {
		return nil
	}
	return t.noteCall(e)
}

func (t *tally) noteRepeated(e proof.Event) error {
	var d proof.RepeatedDetail
	if err := e.ReadDetail(&d); err != nil {
		return err
	} else if d.Count < 1 || d.Count > math.MaxUint32 {
		return errors.New("a count of refusals is out of range")
	}
	if e.Resource == "" {
		t.Refused.More += d.Count
	} else {
		t.count(false, Contact{Type: e.Type, Resource: Endpoint(e), Code: e.Code}, d.Count)
	}
	if e.Type == proof.ToolAction {
		t.countCalls(call{tool: clip(e.Resource, 300), status: statusRejected}, d.Count)
	}
	return nil
}

func (t *tally) noteAttachments(e proof.Event) error {
	list, _ := e.Detail["attachments"].([]any)
	for _, item := range list {
		digest, _ := item.(string)
		if !proof.IsDigest(digest) {
			return errors.New("an attachment is not named by a digest")
		}
		t.attachments[digest] = true
		if len(t.attachments) > maxAttachments {
			return fmt.Errorf("the log is over the limit of %d attachments", maxAttachments)
		}
	}
	return nil
}

// Endpoint reduces "GET https://host:port/path" to host:port.
func Endpoint(e proof.Event) string {
	if _, rest, ok := strings.Cut(e.Resource, "://"); ok && e.Type == proof.RequestAction {
		host, _, _ := strings.Cut(rest, "/")
		return host
	}
	return e.Resource
}

func (t *tally) count(allowed bool, c Contact, times int64) {
	to := &t.Refused
	if allowed {
		to = &t.Allowed
	}
	c.Type, c.Resource, c.Code = clip(c.Type, 40), clip(c.Resource, 300), clip(c.Code, 40)
	at, seen := t.contacts[contactKey{c, allowed}]
	if !seen {
		at = len(to.List)
		if at == maxContacts {
			to.More += times
			return
		}
		t.contacts[contactKey{c, allowed}], to.List = at, append(to.List, c)
	}
	to.List[at].Count += times
}

func clip(s string, most int) string {
	if len(s) > most {
		return strings.Clone(s[:most])
	}
	return s
}

// keep notes an event that is not merely counted. It passes over unknown kinds.
func (t *tally) keep(e proof.Event) (kept bool, err error) {
	switch e.Kind {
	case proof.KindStart:
		err = t.noteStart(e)
	case proof.KindProtections:
		var d struct{ Protections []Protection }
		err = e.ReadDetail(&d)
		t.Protections = append(t.Protections, d.Protections...)
	case proof.KindCatalog:
		if t.Catalog != nil || t.Ending.ExitCode != nil || len(t.contacts) > 0 {
			t.forbid(e, "catalog", "a catalog selects once, before the workload starts")
		}
		t.Catalog = new(Selection)
		err = e.ReadDetail(t.Catalog)
	case proof.KindLimit:
		t.Ending.Limits = append(t.Ending.Limits, e.Resource)
	case proof.KindEnd:
		var d Ending
		err = e.ReadDetail(&d)
		t.Ending.ExitCode, t.Open = d.ExitCode, false
		if t.Kind != "" {
			t.Ending.Why = d.Why
		}
	case proof.KindFailure:
		t.Ending.Failed, t.Ending.Failure = true, e.Message
	case proof.KindRecovery: // with a detail, it was an apply that was cut off
		t.Ending.Crashed = t.Ending.Crashed || len(e.Detail) == 0
	case proof.KindResult:
		t.Result = new(Result)
		err = e.ReadDetail(t.Result)
	case proof.KindAllow, proof.KindPublish, proof.KindExec, proof.KindSync, proof.KindRewind, proof.KindFork, proof.KindProtected:
		err = t.noteLive(e)
	case proof.KindPatch:
		err = t.notePatch(e)
	case proof.KindChallenge, proof.KindReceipt:
		err = t.noteVerdict(e)
	case proof.KindAction:
		err = t.notePromotion(e)
	default:
		return false, t.noteAuthority(e)
	}
	return true, err
}

// noteAuthority notes the events that say who may do what. Each keeps its own bounds.
func (t *tally) noteAuthority(e proof.Event) (err error) {
	switch e.Kind {
	case proof.KindContract:
		err = t.noteContract(e)
	case proof.KindApproval:
		t.noteApproval(e)
	case proof.KindAppeal:
		t.noteAppeal(e)
	case proof.KindChild:
		if run, _ := e.Detail["run"].(string); len(t.Children) < maxListed {
			t.Children = append(t.Children, clip(run, maxName))
		} else {
			t.MoreChildren++
		}
	case proof.KindSpend:
		err = t.noteSpend(e)
	case proof.KindRetry:
		t.Calls.Retries++
	case proof.KindRenew:
		var d struct{ Expires time.Time }
		err = e.ReadDetail(&d)
		t.Expires = d.Expires
	case proof.KindPause, proof.KindResume, proof.KindRevoke:
		t.Ending.Revoked = t.Ending.Revoked || e.Kind == proof.KindRevoke
		if len(t.Stops.List) == maxListed {
			t.Stops.More++
		} else {
			t.Stops.List = append(t.Stops.List, Stop{e.Kind, clip(e.Resource, maxName), clip(e.Actor, maxName), clip(e.Message, 300), e.Time})
		}
	}
	return err
}

func (t *tally) noteContract(e proof.Event) error {
	text, _ := e.Detail["text"].(string)
	c := Followed{Digest: e.ContractDigest, Text: text}
	if e.Detail["catalog"] != nil {
		var s Selection
		if err := e.ReadDetail(&s); err != nil {
			return err
		} else if !t.attachments[s.Catalog] || !proof.IsDigest(s.ClassContractDigest) || max(len(s.Organisation), len(s.Class)) > maxName {
			t.forbid(e, "catalog", "its catalog is not attached, or is not properly named")
			return nil
		}
		c.Catalog = Selection{Catalog: s.Catalog, Organisation: s.Organisation, Version: s.Version, Class: s.Class, ClassContractDigest: s.ClassContractDigest, UID: s.UID}
	}
	switch {
	case !proof.IsDigest(c.Digest) || !t.attachments[text]:
		t.forbid(e, "contract", "it has no digest, or no attached text")
	case slices.Contains(t.Contracts, c):
	case len(t.Contracts) == maxAttachments:
		return fmt.Errorf("the log is over the limit of %d contracts", maxAttachments)
	default:
		t.contracts[c.Digest], t.Contracts = true, append(t.Contracts, c)
	}
	return nil
}

func (t *tally) noteStart(e proof.Event) error {
	var d Facts
	err := e.ReadDetail(&d)
	t.Facts = Facts{Run: d.Run, Actor: e.Actor, Workspace: d.Workspace, Started: e.Time, ContractDigest: e.ContractDigest,
		Program: d.Program, CommandDigest: d.CommandDigest, Labels: d.Labels, BaseCommit: d.BaseCommit, Continues: d.Continues,
		Parent: d.Parent, Kind: d.Kind, Tenant: d.Tenant, Attrs: d.Attrs, Expires: d.Expires, Open: d.Kind == runGranted}
	return err
}

func (t *tally) noteVerdict(e proof.Event) error {
	var v Verdict
	if err := e.ReadDetail(&v); err != nil {
		return err
	}
	if e.Kind == proof.KindChallenge {
		if v.Nonce == "" || t.issued[v.Nonce] {
			t.forbid(e, "receipt", "the nonce is empty or was issued before")
		}
		t.challenges[v.Nonce], t.issued[v.Nonce] = v, true
		return nil
	}
	switch asked, ok := t.challenges[v.Nonce]; {
	case !t.issued[v.Nonce]:
		t.forbid(e, "receipt", "its nonce was not issued in this log")
	case !ok:
		t.forbid(e, "receipt", "its nonce was used before")
	case asked.Verifier != v.Verifier || asked.Result != v.Result || asked.Key != v.Key:
		t.forbid(e, "receipt", "its nonce was issued for another verifier, key or result")
	}
	delete(t.challenges, v.Nonce)
	t.receipts[v.Receipt], t.Receipts = v, append(t.Receipts, v)
	return nil
}

func (t *tally) notePromotion(e proof.Event) error {
	allowed := e.Decision == "allow"
	if e.Type == "undo" {
		if allowed {
			t.open[e.Action] = -1
		}
		return nil
	}
	var p Promotion
	if err := e.ReadDetail(&p); err != nil {
		return err
	}
	p.Action, p.Code, p.Outcome, p.Undone = e.Action, e.Code, outcomeRefused, false
	p.MidRun = len(t.Protections) > 0 && t.Ending.ExitCode == nil && !t.Ending.Crashed
	if allowed {
		p.Outcome, t.open[e.Action] = outcomeUnknown, len(t.Promotions)
		if len(p.Verifiers) == 0 {
			t.forbid(e, "promotion", "it names no verifier")
		}
		for _, name := range p.Verifiers {
			if !t.accepted(name, p.Result, p.Receipts) {
				t.forbid(e, "promotion", "the verifier %.80q had not accepted the result that was promoted", name)
			}
		}
	}
	t.Promotions = append(t.Promotions, p)
	return nil
}

func (t *tally) noteOutcome(e proof.Event) {
	at, ok := t.open[e.Action]
	delete(t.open, e.Action)
	switch {
	case !ok && e.Outcome == outcomeApplied:
		t.forbid(e, "promotion", "something was applied that was not allowed")
	case !ok:
	case at >= 0:
		t.Promotions[at].Outcome, t.Promotions[at].Code = clip(e.Outcome, 40), clip(e.Code, 40)
	case e.Outcome == "undone":
		for i := range t.Promotions {
			t.Promotions[i].Undone = t.Promotions[i].Outcome == outcomeApplied
		}
	}
}
