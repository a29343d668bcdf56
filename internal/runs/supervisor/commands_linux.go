package supervisor

import (
	"cmp"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// unrecorded, if the linker sets it, is why no run has a record of its commands. The benchmark compares with such a build.
var unrecorded string

// recordCommands logs what a person's run executes until its sandbox ends, or why that cannot be seen.
func recordCommands(x *Run) {
	if x.Purpose != ForCommand {
		return
	} else if why := cmp.Or(unrecorded, x.report.Unobserved); why != "" {
		_ = x.log.Append(proof.Commands{Unobserved: why}.Event()) // a failure shows at Close
		return
	}
	next, record := x.box.Observe(), x.log.RecordCommands()
	x.commands = record
	x.observing.Go(func() {
		defer record.Close()
		for seen := next(); len(seen) > 0; seen = next() {
			for _, e := range seen {
				record.Add(proof.Command{Time: e.Time, Argv: e.Argv, Dir: e.Dir, Cut: e.Cut, Exec: e.Further})
			}
		}
	})
}
