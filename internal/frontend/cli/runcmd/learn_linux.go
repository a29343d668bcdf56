package runcmd

import (
	"fmt"
	"os"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
)

// reportLearned prints the change that would allow what was refused. All of it is YAML.
func reportLearned(result *supervisor.Result) {
	if len(result.Refusals) == 0 {
		invoke.Say("nothing was refused, so the contract needs no change")
		return
	}
	comment := func(format string, args ...any) {
		fmt.Fprintln(os.Stderr, "# "+invoke.Escape(fmt.Sprintf(format, args...)))
	}
	var needs []policy.Need
	incurable := 0
	for _, r := range result.Refusals {
		if r.Decision.Need != nil {
			needs = append(needs, *r.Decision.Need)
		} else {
			incurable++
			if incurable <= summaryLines {
				comment("No added rule is suggested for %q: %s", r.Resource, r.Decision.Reason)
			}
		}
	}
	if len(needs) > 0 {
		comment("To allow what was refused, add this to the contract. The command chose these names: read them first.")
		fmt.Fprint(os.Stderr, policy.Learn(needs))
	}
	if others := result.Omitted + max(incurable-summaryLines, 0); others > 0 {
		comment("This leaves out %s; see them with: cordon log %s", invoke.Count(others, "refusal"), result.Run.ID)
	}
}
