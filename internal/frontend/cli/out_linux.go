package cli

import (
	"cmp"
	"os"

	"github.com/cordon-run/cordon/internal/runs/promote"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/store"
)

// handOver ends a run with --out, and returns its exit status.
func (a *app) handOver(r store.Run, f *runFlags, sound bool) (int, error) {
	code := *r.ExitCode
	out, err := promote.Out(a.site, r, sound && code == 0, f.out)
	if err != nil {
		return code, err
	}
	if !f.quiet || !out.Accepted {
		printVerdicts(os.Stderr, out.Verdicts)
	}
	reportLeftOut(out)
	switch {
	case !sound || code != 0:
		say("the run failed, so there is no patch; its proof is in %s", out.Proof)
		code = cmp.Or(code, supervisor.ExitNotApplied)
	case !out.Accepted:
		say("the result of run %s is refused: %s", r.ID, out.Refusal)
		if out.Patch != "" {
			say("what was refused is in %s", out.Patch)
		}
		say("the proof is in %s", out.Proof)
		code = supervisor.ExitNotApplied
	case f.quiet:
	case len(out.Verdicts) == 0:
		say("run %s changed nothing, so no verifier ran and %s is empty; its proof is in %s", r.ID, out.Patch, out.Proof)
	default:
		say("the result of run %s is accepted; wrote %s, and its proof to %s", r.ID, out.Patch, out.Proof)
	}
	return code, nil
}

func reportLeftOut(out promote.Output) {
	notes := diff.Notes{Ignored: out.Review.Ignored}
	if plain, ignored := splitIgnored(notes, diff.Listed(out.LeftOut)); len(plain)+len(ignored) > 0 {
		say("left out of the patch, and not shown to the verifiers:")
		printChanges(os.Stderr, plain, diffLines)
		printIgnored(os.Stderr, notes, ignored, summaryLines)
	}
	for _, ref := range out.Commits.LeftOut {
		say("left out: the commits on %s, as %s", ref.Name, ref.Waits)
	}
	if out.Bundle != "" {
		sayRefs(out.Commits.Refs)
		say("the run's commits are in %s; take them with: git fetch BUNDLE 'refs/heads/*:refs/remotes/cordon/*'", out.Bundle)
	}
}
