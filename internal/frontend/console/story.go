package console

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/proofdir"
)

// A story is a stretch of a run's log, with what that adds up to.
type story struct {
	Steps       []step // newest first
	Hosts       []contact
	MoreHosts   bool
	Verdicts    []proof.Receipt
	RefusedOnly bool
	Before      int64 // this stretch ends before that event, or with the newest if it is 0
	Earlier     int64 // the Before of the stretch that precedes it, or 0 if none does
	Partial     bool  // hosts and verdicts are not of the whole log
}

// A step is one line of the timeline.
type step struct {
	Time                     time.Time
	Word, Tone, What, Detail string
	Action                   string   // its id, if it is about a tool call or a request to a reviewer
	HasPage                  bool     // the store keeps that action
	Commands                 []string // those that followed What
	MoreCommands             int
	isOutcome                bool
}

type contact struct {
	Endpoint         string
	Allowed, Refused int
}

var errEnough = errors.New("enough events were read")

func (v *visit) story() (*story, error) {
	s := &story{RefusedOnly: v.query("show") == "refused"}
	newest, err := v.store.LogSize(v.run.ID)
	if err != nil {
		return nil, err
	}
	last := newest
	if before, err := strconv.ParseInt(v.query("before"), 10, 64); err == nil && before > 0 {
		s.Before, last = before, min(before-1, newest)
	}
	if err := v.readSteps(s, last); err != nil {
		return nil, err
	}
	s.Partial = newest > maxScanned
	return s, v.scan(newest-maxScanned, newest, func(e proof.Event) {
		s.noteContact(e)
		if e.Kind == proof.KindReceipt {
			s.Verdicts = append(s.Verdicts[max(0, len(s.Verdicts)-pageRows+1):], v.receipt(e))
		}
	})
}

// readSteps fills the timeline backwards from the event last, until it has a page or has read maxScanned events.
func (v *visit) readSteps(s *story, last int64) error {
	for floor := max(0, last-maxScanned); last > floor && len(s.Steps) < pageEvents; {
		after := max(floor, last-pageEvents)
		var events []proof.Event
		if err := v.scan(after, last, func(e proof.Event) { events = append(events, e) }); err != nil {
			return err
		}
		last = after
		for _, e := range slices.Backward(events) {
			if len(s.Steps) == pageEvents {
				last = e.Seq
				break
			}
			if e.Decision == "deny" || !s.RefusedOnly && e.Kind != proof.KindProtections && e.Kind != proof.KindChallenge { // the panels have those
				s.Steps = append(s.Steps, stepOf(e))
			}
		}
	}
	if last > 0 {
		s.Earlier = last + 1
	}
	return v.linkActions(s.Steps)
}

// linkActions names the request in each outcome, and links to each action that the store keeps.
func (v *visit) linkActions(steps []step) error {
	for i := range steps {
		s := &steps[i]
		if s.Action == "" {
			continue
		}
		a, err := v.readable(s.Action)
		if err != nil {
			return err
		}
		s.HasPage = a != nil
		if s.HasPage && s.isOutcome {
			s.What = safetext.Shorten(a.Resource, 200)
		}
	}
	return nil
}

// scan reads the events that follow after, up to and including last.
func (v *visit) scan(after, last int64, take func(proof.Event)) error {
	err := v.store.Events(v.run.ID, max(0, after), func(e proof.Event, _ []byte) error {
		if e.Seq > last {
			return errEnough
		}
		take(e)
		return v.r.Context().Err()
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

func (s *story) noteContact(e proof.Event) {
	repeated := proof.RepeatedDetail{Count: 1}
	if e.Kind == proof.KindRepeated && e.Resource != "" {
		_ = e.ReadDetail(&repeated) // a count that cannot be read is shown as one
	} else if e.Kind != proof.KindAction {
		return
	}
	if e.Decision == "ask" || e.Type != gate.TypeConnect && e.Type != gate.TypeRequest && e.Type != gate.TypeRefresh {
		return
	}
	endpoint := proofdir.Endpoint(e)
	at := slices.IndexFunc(s.Hosts, func(c contact) bool { return c.Endpoint == endpoint })
	if at < 0 {
		at = len(s.Hosts)
		if at == maxHosts {
			s.MoreHosts = true
			return
		}
		s.Hosts = append(s.Hosts, contact{Endpoint: endpoint})
	}
	if e.Decision == "allow" {
		s.Hosts[at].Allowed++
	} else {
		s.Hosts[at].Refused += int(repeated.Count)
	}
}

func detail(e proof.Event, key string) string {
	text, _ := e.Detail[key].(string)
	return text
}

// receipt falls back on what the log says, which is all but the reasons.
func (v *visit) receipt(e proof.Event) proof.Receipt {
	keys := v.store.PublicKeys()
	if key, err := proof.DecodeKey(detail(e, "key")); err == nil {
		keys = append(slices.Clone(keys), key)
	}
	if envelope, err := v.store.Attachment(detail(e, "receipt")); err == nil {
		if r, err := proof.OpenReceipt(envelope, keys...); err == nil {
			if len(r.Reasons) == 0 {
				r.Reasons = proof.ReasonsIn(e.Detail)
			}
			return r
		}
	}
	return proof.Receipt{Verifier: detail(e, "verifier"), Verdict: detail(e, "verdict"), Time: e.Time}
}

func stepOf(e proof.Event) step {
	words := func(all ...string) string {
		return safetext.Shorten(strings.Join(slices.DeleteFunc(all, func(word string) bool { return word == "" }), " "), 600)
	}
	s := step{Time: e.Time, Word: e.Kind, Tone: tone(e.Kind), What: words(e.Type, e.Resource, e.Outcome), Detail: words(e.Code, e.Message)}
	switch e.Kind {
	case proof.KindRepeated:
		s.Word, s.Tone, s.Detail = "refused", tone("deny"), words(e.Code, fmt.Sprint("refusals since counted: ", e.Detail["count"]))
	case proof.KindAction:
		s.Word, s.Tone = cmp.Or(map[string]string{"allow": "allowed", "ask": "asked"}[e.Decision], "refused"), tone(e.Decision)
		s.What = words(e.Type, e.Resource, detail(e, "command"), detail(e, "path"))
		if e.Decision == "ask" {
			s.Action, s.Detail = e.Action, ""
		} else if e.Type == "tool" {
			s.Action = e.Action
		}
	case proof.KindOutcome:
		s.Word, s.Tone, s.What = cmp.Or(e.Outcome, e.Kind), tone(e.Outcome), "action"
		s.Action, s.isOutcome = e.Action, true
	case proof.KindApproval:
		signed, _ := proof.OpenApproval([]byte(detail(e, "envelope")))
		s.Word, s.Tone, s.Action = map[string]string{proof.Approve: "approved", proof.Deny: "denied"}[e.Outcome], tone(e.Outcome), e.Action
		s.What, s.Detail = "by "+e.Actor+", "+signedWith(signed), signed.Reason
	case proof.KindReceipt:
		s.Word, s.Tone, s.What = detail(e, "verdict"), tone(detail(e, "verdict")), "by the verifier "+detail(e, "verifier")
	case proof.KindSpend:
		s.What = fmt.Sprint(e.Detail["amount"], " tokens set aside for a request to a model")
		if _, settled := e.Detail["input"]; settled {
			s.What = fmt.Sprint(e.Detail["input"], " tokens of input and ", e.Detail["output"], " of output")
		}
		if e.Detail["estimated"] == true {
			s.Detail = "an estimate, as the answer did not say"
		}
	case proof.KindCommands:
		s = commandsStep(e)
	case proof.KindExec:
		s.Tone, s.What = "info", words(cmp.Or(detail(e, "command"), "a shell"), "by", e.Actor)
	case proof.KindPublish:
		s.What = fmt.Sprintf("port %v at localhost:%v", e.Detail["port"], e.Detail["host_port"])
	case proof.KindContract:
		s.What = safetext.Shorten(e.ContractDigest, 30)
	default:
		if e.Actor != "" {
			s.What = words(s.What, "by", e.Actor)
		}
		for _, key := range []string{"number", "name", "exit_code", "why", "entries", "verifier", "run"} {
			if value, ok := e.Detail[key]; ok && e.Kind != proof.KindStart {
				s.What = words(s.What, strings.ReplaceAll(key, "_", " ")+":", fmt.Sprint(value))
			}
		}
	}
	return s
}

func signedWith(a proof.Approval) string {
	if a.Attested() {
		return "attested by the server only"
	} else if a.Passkey != nil {
		return "signed with a passkey"
	}
	return "signed with a key"
}
