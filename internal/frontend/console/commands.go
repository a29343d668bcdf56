package console

import (
	"fmt"

	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// stepCommands is how many commands one step lists. A build has thousands.
const stepCommands = 40

// commandsStep names the first command of a group, which mostly started the others, and lists those below it.
func commandsStep(e proof.Event) step {
	record := proof.CommandsIn(e)
	s := step{Time: e.Time, Word: "ran", Tone: "quiet"}
	switch {
	case record.Unobserved != "":
		s.Word, s.Detail = e.Kind, "There is no record of this run's commands: "+record.Unobserved
	case record.Full:
		s.Tone, s.Detail = "warn", "The record has reached its limit here, and has no later commands."
	case record.LeftOut > 0:
		s.Tone, s.Detail = "warn", fmt.Sprint("Commands left out: ", record.LeftOut)
	}
	for i, c := range record.List[:min(len(record.List), stepCommands)] {
		if i == 0 {
			s.Time, s.What = c.Time, commandText(c)
		} else {
			s.Commands = append(s.Commands, commandText(c))
		}
	}
	s.MoreCommands = max(0, len(record.List)-stepCommands)
	return s
}

func commandText(c proof.Command) string {
	text := safetext.Shorten(safetext.Command(c.Argv), 400)
	if c.Cut {
		text += " (cut)"
	}
	if c.Exec {
		text = "(cordon exec) " + text
	}
	return text
}
