package verifier

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// An Ending is how a verifier's program ended.
type Ending struct {
	Code   int
	Limit  string // the one that it ran into, if any
	Output string
}

// Judge accepts status 0 and rejects an ordinary failure. A program that could
// not run, was killed or hit a limit has given no answer.
func Judge(e Ending) Finding {
	f := Finding{Verdict: proof.Indeterminate}
	switch {
	case e.Limit != "":
		f.Reasons = []string{"it ran into its " + e.Limit + " limit"}
		if e.Limit != "time" {
			f.Reasons[0] += ", which limits." + e.Limit + " in the contract can raise"
		}
	case e.Code == 0:
		return Finding{Verdict: proof.Accept, Reasons: []string{"it exited with status 0"}}
	case e.Code > 128:
		f.Reasons = []string{fmt.Sprintf("it was ended by signal %d", e.Code-128)}
	case e.Code >= 126:
		f.Reasons = []string{fmt.Sprintf("it could not run a program (status %d)", e.Code)}
	default:
		f = Finding{Verdict: proof.Reject, Reasons: []string{fmt.Sprintf("it exited with status %d", e.Code)}}
	}
	lines := strings.FieldsFunc(e.Output, func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range lines[max(0, len(lines)-maxListed):] {
		f.Reasons = append(f.Reasons, fmt.Sprintf("%.300s", strings.ToValidUTF8(line, "?")))
	}
	return f
}

var interpreters = []string{"env", "awk", "sh", "bash", "dash", "zsh", "python", "node", "nodejs", "ruby", "perl", "php", "lua", "java", "deno", "bun"}

// RunsResultCode reports whether the result may have judged itself: under the
// build profile, or when an interpreter is given the name of a file in the view
// anywhere but after a script of the host's.
func RunsResultCode(v contract.Verifier, inView func(name string) bool) bool {
	if v.Profile == contract.Build {
		return true
	}
	program, args := strings.TrimRight(path.Base(v.Run[0]), "0123456789."), v.Run[1:]
	hostScript := program != "env" && len(args) > 0 && path.IsAbs(args[0]) && !inView(args[0])
	if hostScript || !slices.Contains(interpreters, program) {
		return false
	}
	words := strings.FieldsFunc(strings.Join(args, " "), func(r rune) bool { return strings.ContainsRune(" \t\n;|&()<>'\"`=,", r) })
	return slices.ContainsFunc(append(words, args...), inView)
}
