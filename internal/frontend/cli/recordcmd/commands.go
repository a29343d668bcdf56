package recordcmd

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// A commandPrinter prints a run's commands, and for a person its checkpoints among them.
type commandPrinter struct {
	json bool
	run  string
	seen bool
	dir  string // of the last command
}

func printCommands(a *invoke.Invocation, r store.Run, follow bool) error {
	if r.ID == store.SiteLog {
		return &statedir.InputError{Msg: "the site log has no commands", Hint: "name a run"}
	}
	p := &commandPrinter{json: a.JSON, run: r.ID, dir: r.Workspace}
	switch err := readLog(a, r, follow, p.event); {
	case err != nil:
		return err
	case r.Incomplete:
		invoke.Say("the log was sealed after a crash, so its last commands may be missing")
	case !p.seen && (r.Kind != store.Command || r.Parent != "" || r.State != store.Running):
		return &statedir.StateError{Msg: "run " + r.ID + " has no record of commands", Hint: "see what it did with: cordon log " + r.ID}
	}
	return nil
}

func (p *commandPrinter) event(out *bufio.Writer, stored store.StoredEvent) error {
	kind := proof.ReadHeader(stored.Leaf).Kind
	if kind != proof.KindCommands && (kind != proof.KindCheckpoint || p.json) {
		return nil
	}
	e, err := stored.Decode()
	if err != nil {
		return fmt.Errorf("event %d is damaged: %w", stored.Seq, err)
	} else if kind == proof.KindCheckpoint {
		name, _ := e.Detail["name"].(string)
		if name != "" {
			name = " (" + name + ")"
		}
		_, err := fmt.Fprintf(out, "%s  -- checkpoint %s@%v%s\n", e.Time.Local().Format(clockLayout), p.run, e.Detail["number"], invoke.Escape(name))
		return err
	}
	p.seen = true
	record := proof.CommandsIn(e)
	for _, c := range record.List {
		p.command(out, c)
	}
	switch err := out.Flush(); {
	case err != nil:
		return err
	case record.Unobserved != "":
		return &statedir.StateError{Msg: "run " + p.run + " has no record of commands: " + invoke.Escape(record.Unobserved)}
	case record.Full:
		invoke.Say("the record has reached its limit here, and has no later commands")
	case record.LeftOut > 0:
		invoke.Say("commands left out: %d", record.LeftOut)
	}
	return nil
}

// command leaves an error for Flush to return.
func (p *commandPrinter) command(out *bufio.Writer, c proof.Command) {
	if p.json {
		line, _ := json.Marshal(c)
		_, _ = out.Write(append(invoke.EscapeJSON(line), '\n'))
		return
	}
	when := c.Time.Local().Format(clockLayout)
	if c.Dir != p.dir {
		p.dir = c.Dir
		fmt.Fprintf(out, "%s  -- in %s\n", when, invoke.Escape(cmp.Or(c.Dir, "an unknown folder")))
	}
	mark, cut := "$", ""
	if c.Exec {
		mark = "exec$"
	}
	if c.Cut {
		cut = " (cut)"
	}
	fmt.Fprintf(out, "%s  %s %s%s\n", when, mark, invoke.CommandLine(c.Argv), cut)
}
