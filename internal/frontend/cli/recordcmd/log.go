package recordcmd

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

func LogCommand(a *invoke.Invocation) *cobra.Command {
	var follow, verify, sealed, commands bool
	command := a.Command("log (RUN | site)", "Print what a run did and was refused, or what operators did", invoke.NeedsRun(0), func(args []string) error {
		r, err := resolveLog(a, args[0])
		switch {
		case err != nil:
			return err
		case verify:
			return verifyLog(a, r)
		case commands:
			return printCommands(a, r, follow)
		}
		return printLog(a, r, follow, sealed)
	})
	command.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the run ends")
	command.Flags().BoolVar(&verify, "verify", false, "check the log against its signed checkpoint, and print that")
	command.Flags().BoolVar(&sealed, "sealed", false, "print the events as the checkpoint covers them and a proof has them, without their private text")
	command.Flags().BoolVar(&commands, "commands", false, "print the programs that it executed: an observation, and no guard, as a program can mislead it")
	command.MarkFlagsMutuallyExclusive("follow", "verify")
	command.MarkFlagsMutuallyExclusive("commands", "verify")
	command.MarkFlagsMutuallyExclusive("commands", "sealed")
	return command
}

// resolveLog takes the site log for a run that never ends.
func resolveLog(a *invoke.Invocation, ref string) (store.Run, error) {
	if ref != store.SiteLog {
		return a.Resolve(ref, false)
	}
	_, err := a.Open()
	return store.Run{ID: store.SiteLog, State: store.Running}, err
}

func verifyLog(a *invoke.Invocation, r store.Run) error {
	if err := a.State.Store.Verify(r.ID); errors.Is(err, proof.ErrUnsealed) && r.State == store.Granted {
		return &statedir.StateError{Msg: err.Error(), Hint: "the run is still open; cordon proof export seals what it has done so far"}
	} else if err != nil {
		return err
	}
	checkpoint, err := a.State.Store.Checkpoint(r.ID)
	if err != nil {
		return err
	}
	if a.JSON {
		return invoke.PrintJSON(map[string]any{"run": r.ID, "checkpoint": string(checkpoint), "incomplete": r.Incomplete})
	}
	invoke.Say("the log matches its checkpoint")
	if r.Incomplete {
		invoke.Say("it was sealed after a crash, so its last events may be missing")
	}
	_, err = os.Stdout.Write(checkpoint)
	return err
}

func printLog(a *invoke.Invocation, r store.Run, follow, sealed bool) error {
	layout := clockLayout
	if r.ID == store.SiteLog {
		layout = time.DateTime
	}
	return readLog(a, r, follow, func(out *bufio.Writer, e store.StoredEvent) error {
		if sealed {
			return printEvent(a, out, e.Leaf, layout)
		} else if !a.JSON && proof.ReadHeader(e.Leaf).Kind == proof.KindCommands { // they would bury the rest
			return nil
		}
		whole, err := e.Whole()
		if err != nil {
			return err
		}
		return printEvent(a, out, whole, layout)
	})
}

const clockLayout = "15:04:05.000"

// readLog has each event printed, and with follow goes on until the run ends.
func readLog(a *invoke.Invocation, r store.Run, follow bool, show func(*bufio.Writer, store.StoredEvent) error) (err error) {
	id, out := r.ID, bufio.NewWriter(os.Stdout)
	for last := int64(0); ; time.Sleep(100 * time.Millisecond) {
		if id != store.SiteLog {
			r, err = a.State.Store.Run(id) // first, so that no event falls between the last read and the end
		}
		if err == nil {
			err = a.State.Store.StoredEvents(id, last, func(e store.StoredEvent) error {
				last = e.Seq
				return show(out, e)
			})
		}
		if err == nil {
			err = out.Flush()
		}
		if err != nil || !follow || !r.State.Open() {
			return err
		}
		if err := errors.Join(changes.Recover(a.State), operator.Tidy(a.State.Store)); err != nil { // its supervisor or its lease may end while we wait
			return err
		}
	}
}

func printEvent(a *invoke.Invocation, out io.Writer, raw []byte, layout string) error {
	if a.JSON {
		_, err := fmt.Fprintf(out, "%s\n", invoke.EscapeJSON(raw))
		return err
	}
	e, err := proof.ParseEvent(raw)
	if err != nil {
		return err
	}
	kind := cmp.Or(e.Decision, e.Kind)
	text := strings.Join(slices.DeleteFunc(eventWords(e), func(word string) bool { return word == "" }), "  ")
	_, err = fmt.Fprintf(out, "%5d  %s  %-11s %s\n", e.Seq, e.Time.Local().Format(layout), invoke.Escape(kind), invoke.Escape(text))
	return err
}

func eventWords(e proof.Event) []string {
	detail := func(label, key string) string {
		if value, ok := e.Detail[key].(string); ok {
			return label + value
		}
		return ""
	}
	by := ""
	if e.Actor != "" {
		by = "by " + e.Actor
	}
	switch e.Kind {
	case proof.KindAction:
		if _, stored := e.Detail["digest"]; stored {
			return []string{e.Type, e.Resource, e.Action, e.Code, e.Message}
		}
		return []string{e.Type, e.Resource, detail("", "command"), detail("", "path"), e.Code, e.Message}
	case proof.KindOutcome:
		return []string{e.Action, e.Outcome, e.Code, e.Message, detail("undone by ", "undone_by")}
	case proof.KindApproval:
		signed, _ := proof.OpenApproval([]byte(detail("", "envelope")))
		return []string{e.Action, e.Outcome, by, detail("separation: ", "separation"), signed.Reason}
	case proof.KindSpend:
		if _, settled := e.Detail["input"]; !settled {
			return []string{e.Action, fmt.Sprint(e.Detail["amount"], " ", e.Detail["unit"], " set aside")}
		} else if e.Detail["estimated"] == true {
			return []string{e.Action, fmt.Sprint("estimated: ", e.Detail["input"], " in, ", e.Detail["output"], " out")}
		}
		return []string{e.Action, fmt.Sprint("used: ", e.Detail["input"], " in, ", e.Detail["output"], " out")}
	case proof.KindRepeated:
		return []string{e.Type, cmp.Or(e.Resource, "(too many to name)"), e.Code, fmt.Sprint("refusals since counted: ", e.Detail["count"])}
	case proof.KindReceipt:
		return append([]string{detail("", "verifier"), detail("", "verdict"), detail("", "result")}, proof.ReasonsIn(e.Detail)...)
	case proof.KindExec:
		return []string{cmp.Or(detail("", "command"), "(a shell)"), by}
	case proof.KindPublish:
		return []string{fmt.Sprintf("port %v at localhost:%v", e.Detail["port"], e.Detail["host_port"]), by}
	case proof.KindContract:
		return []string{e.ContractDigest}
	case proof.KindSeal:
		return []string{detail("run ", "run")}
	case proof.KindAppeal, proof.KindRetry, proof.KindPause, proof.KindResume, proof.KindRevoke, proof.KindRenew,
		proof.KindTenant, proof.KindReviewer, proof.KindToken, proof.KindSettle, proof.KindUndo, proof.KindPin:
		return []string{e.Action, e.Resource, e.Outcome, by, detail("role ", "role"), detail("run ", "run"), detail("until ", "expires"), detail("", "digest"), e.Message}
	}
	words := []string{e.Type, e.Resource, e.Code, e.Message, e.Outcome}
	if len(e.Detail) > 0 {
		text, _ := json.Marshal(e.Detail)
		words = append(words, invoke.Shorten(string(text), 120))
	}
	return words
}
