package changes

import (
	"slices"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// The outcomes of an apply and an undo.
const (
	OutcomeApplied = "applied"
	OutcomeUndone  = "undone"
	outcomeFailed  = "failed"
)

// A Move is an apply or an undo that the gate allowed.
type Move struct {
	Action, Type string
	Outcome      string  // "" if none is on record
	Previous     *string // for a product, where current pointed before
	Merges       string  // the digest of the merge commands that it left to run
}

// Moves returns a run's applies and undos, in order. It decodes no other event, as a log may have a million connections.
func Moves(s *statedir.Dir, id string) (moves []Move, err error) {
	err = s.Store.RawEvents(id, 0, func(_ int64, raw []byte) error {
		switch h := proof.ReadHeader(raw); {
		case h.Kind == proof.KindAction && (h.Type == gate.TypePromote || h.Type == gate.TypeUndo) && h.Decision == policy.Allow.String():
			m := Move{Action: h.Action, Type: h.Type}
			e, err := proof.ParseEvent(raw)
			if previous, ok := e.Detail["previous"].(string); ok { // not ReadDetail: a path need not be UTF-8
				m.Previous = &previous
			}
			m.Merges, _ = e.Detail["merges"].(string)
			moves = append(moves, m)
			return err
		case h.Kind == proof.KindOutcome:
			if i := slices.IndexFunc(moves, func(m Move) bool { return m.Action == h.Action }); i >= 0 {
				moves[i].Outcome = h.Outcome
			}
		}
		return nil
	})
	return moves, err
}
