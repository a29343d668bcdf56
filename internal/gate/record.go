package gate

import (
	"time"

	"github.com/cordon-run/cordon/internal/policy"
	"github.com/cordon-run/cordon/internal/proof"
)

func (p *passage) recordAdmission() error {
	e := p.actionEvent(policy.Allow)
	e.Outcome = Admitted
	return p.record(e)
}

// recordDenial falls back to an event without detail, so that a request
// cannot keep its refusal off the record by being too large.
func (p *passage) recordDenial(refusal *Refusal) error {
	if p.record(p.denialEvent(refusal)) == nil {
		return nil
	}
	return p.recordUnrecordable(refusal)
}

// recordUnrecordable records the denial of an action whose own event the log
// would not take. If the log itself has failed there is nothing to try.
func (p *passage) recordUnrecordable(refusal *Refusal) error {
	if err := p.gate.log.Err(); err != nil {
		return err
	}
	e := p.denialEvent(refusal)
	e.Detail = nil
	return p.record(e)
}

func (p *passage) recordOutcome(outcome string, code policy.Code, message string) error {
	return p.record(proof.Event{
		Kind: proof.KindOutcome, Action: p.id, Outcome: outcome, Code: string(code), Message: clip(message),
	})
}

func (p *passage) denialEvent(refusal *Refusal) proof.Event {
	d := refusal.Decision
	e := p.actionEvent(policy.Deny)
	e.Resource, e.Code, e.Message, e.Fix = clip(e.Resource), string(d.Code), clip(d.Reason), clip(d.Fix)
	return e
}

func (p *passage) actionEvent(verdict policy.Verdict) proof.Event {
	return proof.Event{
		Kind:           proof.KindAction,
		Action:         p.id,
		Type:           p.action.Type,
		Actor:          p.gate.id.Actor,
		ContractDigest: p.gate.id.ContractDigest,
		Resource:       p.action.Resource,
		Decision:       verdict.String(),
		Detail:         p.action.Detail,
	}
}

func (p *passage) record(e proof.Event) error {
	e.Time = time.Now()
	if p.action.Durable {
		return p.gate.log.Commit(e)
	}
	return p.gate.log.Append(e)
}

// clip bounds text that a workload may have chosen.
func clip(s string) string {
	const longest = 8 << 10
	if len(s) > longest {
		return s[:longest] + "..."
	}
	return s
}
