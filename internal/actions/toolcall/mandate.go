package toolcall

import (
	"github.com/cordon-run/cordon/internal/actions/gate"
)

// A Mandate says which catalog chose a contract, and refuses while that is missing, damaged or expired.
// It is asked for every call, so it must be quick. It is nil where no catalog chose.
type Mandate func() (gate.Selection, *gate.Refusal)

func (m Mandate) ask() (gate.Selection, *gate.Refusal) {
	if m == nil {
		return gate.Selection{}, nil
	}
	return m()
}

// Lapsed returns the refusal that calls get for the sake of the catalog, or nil.
func (g *Gateway) Lapsed() *gate.Refusal {
	e, done := g.currentContract()
	done()
	_, lapsed := e.mandate.ask()
	return lapsed
}

// follow puts a contract and its catalog on the run's record, and returns what Lapsed would.
func (s *Session) follow(e *loadedContract) (lapsed *gate.Refusal, err error) {
	chosen, lapsed := e.mandate.ask()
	return lapsed, s.gate.Follow(e.digest, e.text, chosen)
}

// NoteContract puts the contract in force on the run's record now, and not with its first action.
func (s *Session) NoteContract() error {
	e, done := s.currentContract()
	done()
	_, err := s.follow(e)
	return err
}
