package console

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/plain"
	"github.com/cordon-run/cordon/internal/proof"
)

// A story is a stretch of a run's log, with what that adds up to.
type story struct {
	Steps       []step
	Hosts       []contact
	MoreHosts   bool
	Verdicts    []proof.Receipt
	RefusedOnly bool
	After, Next int64 // where this stretch and the next begin; Next is 0 at the end
	Partial     bool  // hosts and verdicts are not of the whole log
}

// A step is one line of the timeline.
type step struct {
	Time                     time.Time
	Word, Tone, What, Detail string
	Action                   string // set if it has a page
	isOutcome                bool
}

type contact struct {
	Endpoint         string
	Allowed, Refused int
}

var errEnough = errors.New("enough events were read")

func (v *visit) story() (*story, error) {
	s := &story{RefusedOnly: v.query("show") == "refused"}
	s.After, _ = strconv.ParseInt(v.query("after"), 10, 64)
	err := v.scan(s.After, func(e proof.Event) bool {
		if len(s.Steps) == pageEvents {
			return false
		} else if e.Decision == "deny" || !s.RefusedOnly && e.Kind != "protections" && e.Kind != proof.KindChallenge { // the panels have those
			s.Steps = append(s.Steps, stepOf(e))
		}
		return true
	}, &s.Next)
	if err != nil {
		return nil, err
	}
	if err := v.linkActions(s.Steps); err != nil {
		return nil, err
	}
	var stopped int64
	err = v.scan(0, func(e proof.Event) bool {
		if s.noteContact(e); e.Kind == proof.KindReceipt {
			s.Verdicts = append(s.Verdicts[max(0, len(s.Verdicts)-pageRows+1):], v.receipt(e))
		}
		return true
	}, &stopped)
	s.Partial = stopped > 0
	return s, err
}

// linkActions names the request in each outcome, and drops the links to actions that the store does not keep.
func (v *visit) linkActions(steps []step) error {
	for i := range steps {
		s := &steps[i]
		if s.Action == "" {
			continue
		}
		a, err := v.readable(s.Action)
		if err != nil {
			return err
		} else if a == nil {
			s.Action = ""
		} else if s.isOutcome {
			s.What = plain.Shorten(a.Resource, 200) + ", " + s.What
		}
	}
	return nil
}

// scan reads at most maxScanned events. If it stops before the end, it notes the last one that was taken.
func (v *visit) scan(after int64, take func(proof.Event) bool, stopped *int64) error {
	err := v.store.Events(v.run.ID, after, func(e proof.Event, _ []byte) error {
		if e.Seq-max(0, after) > maxScanned || !take(e) {
			*stopped = e.Seq - 1
			return errEnough
		}
		return v.r.Context().Err()
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

func (s *story) noteContact(e proof.Event) {
	if e.Kind != proof.KindAction || e.Decision == "ask" || e.Type != "connect" && e.Type != "request" && e.Type != "refresh" {
		return
	}
	endpoint := proof.Endpoint(e)
	at := slices.IndexFunc(s.Hosts, func(c contact) bool { return c.Endpoint == endpoint })
	if at < 0 {
		if at = len(s.Hosts); at == maxHosts {
			s.MoreHosts = true
			return
		}
		s.Hosts = append(s.Hosts, contact{Endpoint: endpoint})
	}
	if e.Decision == "allow" {
		s.Hosts[at].Allowed++
	} else {
		s.Hosts[at].Refused++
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
			return r
		}
	}
	return proof.Receipt{Verifier: detail(e, "verifier"), Verdict: detail(e, "verdict"), Time: e.Time}
}

func stepOf(e proof.Event) step {
	words := func(all ...string) string {
		return plain.Shorten(strings.Join(slices.DeleteFunc(all, func(word string) bool { return word == "" }), " "), 600)
	}
	s := step{Time: e.Time, Word: e.Kind, Tone: tone(e.Kind), What: words(e.Type, e.Resource, e.Outcome), Detail: words(e.Code, e.Message)}
	switch e.Kind {
	case proof.KindAction:
		s.Word, s.Tone = cmp.Or(map[string]string{"allow": "allowed", "ask": "asked"}[e.Decision], "refused"), tone(e.Decision)
		if s.What = words(e.Type, e.Resource); e.Decision == "ask" {
			s.Action, s.Detail = e.Action, ""
		} else if e.Type == "tool" {
			s.Action = e.Action
		}
	case proof.KindOutcome:
		s.Word, s.Tone, s.What = cmp.Or(e.Outcome, e.Kind), tone(e.Outcome), words("action", e.Action)
		s.Action, s.isOutcome = e.Action, true
	case proof.KindApproval:
		signed, _ := proof.OpenApproval([]byte(detail(e, "envelope")))
		s.Word, s.Tone, s.Action = map[string]string{proof.Approve: "approved", proof.Deny: "denied"}[e.Outcome], tone(e.Outcome), e.Action
		s.What, s.Detail = "by "+e.Actor+", "+signedWith(signed), signed.Reason
	case proof.KindReceipt:
		s.Word, s.Tone, s.What = detail(e, "verdict"), tone(detail(e, "verdict")), "by the verifier "+detail(e, "verifier")
	case proof.KindContract:
		s.What = plain.Shorten(e.ContractDigest, 30)
	default:
		if e.Actor != "" {
			s.What = words(s.What, "by", e.Actor)
		}
		for _, key := range []string{"name", "exit_code", "why", "entries", "verifier", "run"} {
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
