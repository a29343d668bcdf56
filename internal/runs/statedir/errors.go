package statedir

// An InputError is a mistake in what a person asked for.
type InputError struct{ Msg, Hint string }

func (e *InputError) Error() string { return e.Msg }

// A StateError says that a run is in no state for what was asked.
type StateError struct{ Msg, Hint string }

func (e *StateError) Error() string { return e.Msg }
