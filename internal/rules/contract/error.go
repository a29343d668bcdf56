package contract

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/condition"
)

// An Error says what is wrong with a contract, where, and what to do about it.
// File, Line and Column are zero when they do not apply. Lines and columns start at 1.
type Error struct {
	File         string
	Line, Column int
	Msg, Hint    string

	Cause error
}

// Error returns the position and the message. It leaves Hint to the caller.
func (e *Error) Error() string {
	switch {
	case e.File == "":
		return e.Msg
	case e.Line == 0:
		return e.File + ": " + e.Msg
	default:
		return fmt.Sprintf("%s:%d:%d: %s", e.File, e.Line, e.Column, e.Msg)
	}
}

// Unwrap returns the file system's error, if that was the cause.
func (e *Error) Unwrap() error { return e.Cause }

// Problem returns an Error that has no place yet.
func Problem(msg, hint string) *Error {
	return &Error{Msg: msg, Hint: hint}
}

// Quote makes untrusted text safe and short enough for a message.
func Quote(s string) string {
	const longest = 80
	if len(s) > longest {
		return strconv.Quote(s[:longest]) + "..."
	}
	return strconv.Quote(s)
}

// Suggest names the choice nearest to word, or all of them if none is near.
func Suggest(word string, choices []string) string {
	return OrNear(word, choices, "use one of: "+strings.Join(choices, ", "))
}

// OrNear asks whether the choice nearest to word was meant, or returns hint if none is near.
func OrNear(word string, choices []string, hint string) string {
	if near := condition.Nearest(word, choices); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	return hint
}
