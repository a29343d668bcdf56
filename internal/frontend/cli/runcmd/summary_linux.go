package runcmd

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/store"
)

// summaryLines bounds each list at the end of a run.
const summaryLines = 10

// mentionUnapplied keeps earlier work from being forgotten. A failure to look stops no run.
func mentionUnapplied(a *invoke.Invocation, request supervisor.Request) {
	const most = 10
	runs, _ := a.State.Store.Runs(store.Filter{Workspace: request.Place.Workspace, State: store.Staged, Limit: most + 2})
	forked, _, _ := strings.Cut(request.From, "@")
	if ref := request.Continue + forked; ref == store.Last && len(runs) > 0 {
		runs = runs[1:]
	} else if ref != "" {
		runs = slices.DeleteFunc(runs, func(r store.Run) bool { return strings.HasPrefix(r.ID, ref) })
	}
	if len(runs) == 0 {
		return
	}
	id := runs[0].ID
	which := "the earlier run " + id + " has unapplied changes"
	if len(runs) > most {
		which = fmt.Sprintf("over %d earlier runs have unapplied changes (cordon runs lists them)", most)
	} else if len(runs) > 1 {
		which = fmt.Sprintf("%d earlier runs have unapplied changes (cordon runs lists them)", len(runs))
	}
	invoke.Say("%s, which this run does not see; review with: cordon diff %s    continue with: cordon run --continue %s", which, id, id)
}

// warnProtected is said even with --quiet, since nothing stands between these files and the host.
func warnProtected(changes []stage.Change) {
	if len(changes) == 0 {
		return
	}
	invoke.Say("warning: %s that this machine would run or obey changed during the run; unless that was you, check before you use the workspace:", invoke.Count(len(changes), "path"))
	for _, c := range changes {
		fmt.Fprintf(os.Stderr, "  %-8s  %s  (%s)\n", c.Kind, invoke.Escape(c.Path), invoke.Escape(c.Reason))
	}
}

func summarise(a *invoke.Invocation, result *supervisor.Result, asking bool) (err error) {
	id := result.Run.ID
	var review changes.Review
	if result.Review != nil {
		review = *result.Review
	} else if review, err = changes.ListChanges(a.State, id, nil); err != nil {
		return err
	}
	changes := slices.DeleteFunc(diff.Listed(review.Changes), func(c stage.Change) bool { return c.Applied })
	invoke.Say("run %s staged %s", id, tallyIn(review.Notes, changes))
	plain, ignored := splitIgnored(review.Notes, changes)
	if asking {
		printChanges(os.Stderr, joinRenames(review.Notes, unheld(plain)), summaryLines)
	}
	printIgnored(os.Stderr, review.Notes, ignored, summaryLines)
	sayPackages(review.Notes)
	sayRefs(review.Refs)
	warn(id, review, summaryLines)
	if !asking {
		invoke.Say("review with: cordon diff %s    apply with: cordon apply %s", id, id)
	}
	return nil
}

// canAsk is true only for a person at a terminal, with Cordon in the foreground.
func canAsk() bool {
	group, err := unix.IoctlGetUint32(0, unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp() && invoke.IsTerminal(os.Stdout) && invoke.IsTerminal(os.Stderr)
}

// ask returns a whole line, typed after the question: a workload can make a terminal send keys of its own.
// At the end of input it returns "", and false.
func ask(question string) (answer string, ok bool) {
	_ = unix.IoctlSetInt(0, unix.TCFLSH, unix.TCIFLUSH)
	fmt.Fprint(os.Stderr, "cordon: "+question+" ")
	line, err := bufio.NewReader(os.Stdin).ReadString('\n')
	if err != nil {
		fmt.Fprintln(os.Stderr)
		return "", false
	}
	return strings.ToLower(strings.TrimSpace(line)), true
}

// offer asks what to do with a run's changes.
func offer(a *invoke.Invocation, id string) {
	for {
		switch answer, _ := ask("apply (a), diff (d), keep for later (k) or discard (x)? [k]"); answer {
		case "a", "apply":
			if invoke.Succeeded(applyRun(a, id, apply.Selection{}, false)) {
				return
			}
		case "d", "diff":
			invoke.Succeeded(showDiff(a, id, diffFlags{}))
		case "x", "discard":
			if sure, _ := ask("drop all of the run's changes and checkpoints, for good? (y or n) [n]"); sure == "y" || sure == "yes" {
				invoke.Succeeded(discard(a, id))
				return
			}
		case "", "k", "keep":
			invoke.Say("kept; apply it later with: cordon apply %s", id)
			return
		}
	}
}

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
