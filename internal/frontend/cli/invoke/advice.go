package invoke

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// Exit statuses, besides those of a run.
const (
	ExitNegative = 1
	exitUsage    = 2
	exitNoRun    = 125
)

// A Status ends a command that has already said all it has to.
type Status int

func (s Status) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Conclude reports a command's error, and returns the exit status.
func (a *Invocation) Conclude(command *cobra.Command, err error) int {
	var done Status
	if err == nil || errors.As(err, &done) {
		return int(done)
	}
	code := Complain(err)
	if !a.Parsed {
		Say("usage: %s", command.UseLine())
		code = exitUsage
	}
	if command.Name() == "run" || command.Name() == "exec" { // its other statuses belong to the command it runs
		return exitNoRun
	}
	return code
}

// Complain prints an error with what to do about it.
func Complain(err error) int {
	hint, code := advise(err)
	texts := causes(nil, err)
	if refused, ok := errors.AsType[*gate.Refusal](err); ok {
		for i, text := range texts { // its lines may be a target's
			texts[i] = Escape(text)
		}
		texts[0] = string(refused.Decision.Code) + ": " + texts[0]
	}
	for line := range strings.Lines(strings.Join(texts, "\n")) {
		line = strings.TrimSpace(line)
		if line != "" {
			SayAt(slog.LevelError, "%s", line)
		}
	}
	if untrusted, ok := errors.AsType[*admission.UntrustedError](err); ok {
		fmt.Fprint(os.Stderr, EscapeLines(untrusted.Difference))
	}
	if first, rest, more := strings.Cut(hint, "\n"); more {
		Say("%s", first)
		fmt.Fprintln(os.Stderr, EscapeLines(rest))
	} else if hint != "" {
		Say("%s", hint)
	}
	return code
}

// causes appends the text of each error that was joined into err, unless an earlier one ends in it.
func causes(texts []string, err error) []string {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && fmt.Sprint(errors.Join(joined.Unwrap()...)) == err.Error() {
		for _, part := range joined.Unwrap() {
			texts = causes(texts, part)
		}
		return texts
	}
	text := strings.TrimSpace(err.Error())
	if slices.ContainsFunc(texts, func(earlier string) bool { return earlier == text || strings.HasSuffix(earlier, ": "+text) }) {
		return texts
	}
	return append(texts, text)
}

func advise(err error) (hint string, code int) {
	var (
		inContract *contract.Error
		input      *statedir.InputError
		state      *statedir.StateError
		untrusted  *admission.UntrustedError
		refusal    *catalog.Refusal
		refused    *gate.Refusal
	)
	switch {
	case errors.As(err, &inContract):
		return inContract.Hint, exitUsage
	case errors.As(err, &input):
		return input.Hint, exitUsage
	case errors.As(err, &refusal):
		return refusal.Hint(), ExitNegative
	case errors.As(err, &state):
		return state.Hint, ExitNegative
	case errors.As(err, &untrusted):
		return "if that is what you want, accept it with: cordon trust", ExitNegative
	case errors.As(err, &refused):
		if code := refused.Decision.Code; code == policy.InvalidRequest || code == policy.NotFound {
			return refused.Decision.Fix, exitUsage
		}
		return refused.Decision.Fix, ExitNegative
	case errors.Is(err, store.ErrNoAction):
		return "list the actions with: cordon approvals, or cordon actions", exitUsage
	case errors.Is(err, store.ErrNotFound), errors.Is(err, store.ErrAmbiguous):
		return "list the runs with: cordon runs", exitUsage
	}
	return adviseOnSandbox(err)
}

// Succeeded reports an error that must not replace the command's exit status.
func Succeeded(err error) bool {
	if _, reported := errors.AsType[Status](err); err != nil && !reported {
		Complain(err)
	}
	return err == nil
}
