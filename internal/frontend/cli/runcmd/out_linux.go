package runcmd

import (
	"cmp"
	"os"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/promote"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/store"
)

// handOver ends a run with --out, and returns its exit status.
func handOver(a *invoke.Invocation, r store.Run, f *runFlags, sound bool) (int, error) {
	code := *r.ExitCode
	out, err := promote.Out(a.State, r, sound && code == 0, f.out)
	if err != nil {
		return code, err
	}
	if !f.quiet || !out.Accepted {
		printVerdicts(os.Stderr, out.Verdicts)
	}
	reportLeftOut(out)
	switch {
	case !sound || code != 0:
		invoke.Say("the run failed, so there is no patch; its proof is in %s", out.Proof)
		code = cmp.Or(code, supervisor.ExitNotApplied)
	case !out.Accepted:
		invoke.Say("the result of run %s is refused: %s", r.ID, out.Refusal)
		if out.Patch != "" {
			invoke.Say("what was refused is in %s", out.Patch)
		}
		invoke.Say("the proof is in %s", out.Proof)
		code = supervisor.ExitNotApplied
	case f.quiet:
	case len(out.Verdicts) == 0:
		invoke.Say("run %s changed nothing, so no verifier ran and %s is empty; its proof is in %s", r.ID, out.Patch, out.Proof)
	default:
		invoke.Say("the result of run %s is accepted; wrote %s, and its proof to %s", r.ID, out.Patch, out.Proof)
	}
	return code, nil
}

func reportLeftOut(out promote.Output) {
	notes := diff.Notes{Ignored: out.Review.Ignored}
	if plain, ignored := splitIgnored(notes, diff.Listed(out.LeftOut)); len(plain)+len(ignored) > 0 {
		invoke.Say("left out of the patch, and not shown to the verifiers:")
		printChanges(os.Stderr, plain, diffLines)
		printIgnored(os.Stderr, notes, ignored, summaryLines)
	}
	for _, ref := range out.Commits.LeftOut {
		invoke.Say("left out: the commits on %s, as %s", ref.Name, ref.Waits)
	}
	if out.Bundle != "" {
		sayRefs(out.Commits.Refs)
		invoke.Say("the run's commits are in %s; take them with: git fetch BUNDLE 'refs/heads/*:refs/remotes/cordon/*'", out.Bundle)
	}
}
