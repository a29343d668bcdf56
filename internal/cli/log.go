package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/store"
)

func (a *app) logCommand() *cobra.Command {
	var follow, verify bool
	command := a.reporting(&cobra.Command{
		Use: "log RUN", Short: "Print what a run did and was refused", Args: needsRun(0),
		RunE: func(_ *cobra.Command, args []string) error {
			r, err := a.resolve(args[0], false)
			switch {
			case err != nil:
				return err
			case verify:
				return a.verifyLog(r)
			}
			return a.printLog(r.ID, follow)
		},
	})
	command.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the run ends")
	command.Flags().BoolVar(&verify, "verify", false, "check the log against its signed checkpoint, and print that")
	command.MarkFlagsMutuallyExclusive("follow", "verify")
	return command
}

func (a *app) verifyLog(r store.Run) error {
	if err := a.site.Store.Verify(r.ID); err != nil {
		return err
	}
	checkpoint, err := a.site.Store.Checkpoint(r.ID)
	if err != nil {
		return err
	}
	if a.json {
		return printJSON(map[string]any{"run": r.ID, "checkpoint": string(checkpoint), "incomplete": r.Incomplete})
	}
	if say("the log matches its checkpoint"); r.Incomplete {
		say("it was sealed after a crash, so its last events may be missing")
	}
	_, err = os.Stdout.Write(checkpoint)
	return err
}

func (a *app) printLog(id string, follow bool) error {
	out := bufio.NewWriter(os.Stdout)
	for last := int64(0); ; time.Sleep(100 * time.Millisecond) {
		r, err := a.site.Store.Run(id) // first, so that no event falls between the last read and the end
		if err == nil {
			err = a.site.Store.RawEvents(id, last, func(seq int64, raw []byte) error {
				last = seq
				return a.printEvent(out, raw)
			})
		}
		if err == nil {
			err = out.Flush()
		}
		if err != nil || !follow || r.State != store.Running {
			return err
		}
		if err := a.site.Settle(); err != nil { // its supervisor may be killed while we wait
			return err
		}
	}
}

func (a *app) printEvent(out io.Writer, raw []byte) error {
	if a.json {
		_, err := fmt.Fprintf(out, "%s\n", escapeJSON(raw))
		return err
	}
	e, err := proof.ParseEvent(raw)
	if err != nil {
		return err
	}
	kind := e.Kind
	if e.Decision != "" {
		kind = e.Decision
	}
	words := []string{e.Type, e.Resource, e.Code, e.Message}
	if e.Kind != proof.KindAction {
		words = append(words, e.Outcome)
		if len(e.Detail) > 0 {
			detail, _ := json.Marshal(e.Detail)
			words = append(words, shorten(string(detail), 120))
		}
	}
	text := strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), "  ")
	_, err = fmt.Fprintf(out, "%5d  %s  %-11s %s\n", e.Seq, e.Time.Local().Format("15:04:05.000"), escape(kind), escape(text))
	return err
}
