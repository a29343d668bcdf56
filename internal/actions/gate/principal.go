package gate

// A role is a set of the sorts of principal.
type role uint8

const (
	agent role = 1 << iota
	operator
)

// A Principal is whoever asks for an action. The zero value is refused everything.
type Principal struct {
	role role
	name string // of an operator
}

// Agent returns the principal that acts on the authority of the gate's own run, under the name in its Identity.
func Agent() Principal { return Principal{role: agent} }

// Operator returns a person, an operator's token, or Cordon itself. The caller must have
// authenticated it. Without a name, it returns the zero Principal.
func Operator(name string) Principal {
	if name == "" {
		return Principal{}
	}
	return Principal{operator, name}
}

// IsOperator reports whether Operator made p.
func (p Principal) IsOperator() bool { return p.role == operator }

// Name returns an operator's name, or "".
func (p Principal) Name() string { return p.name }
