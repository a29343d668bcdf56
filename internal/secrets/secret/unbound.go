package secret

import (
	"slices"

	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/secrets/redact"
)

// Unbound covers the values that may not go to e: all that are held, but for
// those of the secrets bound to it. It is nil if there is none.
func (s *Set) Unbound(e policy.Endpoint) *redact.Redactor {
	if !s.Bound(e) {
		return s.Redactor()
	}
	here := make([]byte, len(s.secrets)) // endpoints with the same secrets share an answer
	for i := range s.secrets {
		if s.secrets[i].binds(e) {
			here[i] = 1
		}
	}
	s.learning.Lock()
	defer s.learning.Unlock()
	r, known := s.unbound[string(here)]
	if known {
		return r
	}
	var allowed []value
	for i, b := range s.secrets {
		if here[i] == 1 {
			allowed = append(allowed, b.history...)
		}
	}
	recent, old := s.pairs(func(v value) bool { return !slices.ContainsFunc(allowed, v.equal) })
	r = redact.New(recent...).With(old...)
	s.unbound[string(here)] = r
	return r
}

// pairs lists the held values for which keep is true: those that are matched
// in every encoding, and the older ones. The caller must hold s.learning.
func (s *Set) pairs(keep func(value) bool) (recent, old []redact.Pair) {
	for _, src := range s.sources {
		for i, v := range src.history {
			pair := redact.Pair{Name: src.name, Real: []byte(v.reveal()), Stand: []byte(v.stand)}
			switch {
			case !keep(v):
			case i < len(src.history)-encodedHistory:
				old = append(old, pair)
			default:
				recent = append(recent, pair)
			}
		}
	}
	return recent, old
}
