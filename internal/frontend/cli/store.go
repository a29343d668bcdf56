package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

func (a *app) storeCommands() []*cobra.Command {
	group := &cobra.Command{Use: "store", Short: "Back up and restore the store, or move it to PostgreSQL", Args: cobra.NoArgs, RunE: needsCommand}
	add := func(use, short string, args int, act func(args []string) error) {
		group.AddCommand(a.reporting(&cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(args), RunE: func(_ *cobra.Command, args []string) error {
			if _, err := a.open(); err != nil {
				return err
			}
			return act(args)
		}}))
	}
	add("status", "Show where the store is, and the processes that share it", 0, a.storeStatus)
	add("move", "Copy the embedded store to the empty PostgreSQL database in $CORDON_STORE", 0, a.moveStore)
	add("backup FILE", "Write the store, as it is at one moment, to a new file", 1, a.backUpStore)
	add("restore FILE", "Fill an empty store from a back-up, and leave it paused", 1, a.restoreStore)
	return []*cobra.Command{group}
}

func (a *app) storeStatus([]string) error {
	s, kind := a.site.Store, "sqlite"
	if s.Shared() {
		kind = "postgresql"
	}
	members, err := s.Members()
	if err != nil {
		return err
	} else if a.json {
		return printJSON(map[string]any{"kind": kind, "address": s.Address().Name, "processes": append([]store.Member{}, members...)})
	}
	fmt.Println(kind, escape(s.Address().Name))
	for _, m := range members {
		fmt.Println(escape("process " + m.PID + " on " + m.Host))
	}
	return nil
}

func (a *app) moveStore([]string) error {
	if !a.site.Store.Shared() {
		return &statedir.InputError{Msg: "there is nowhere to move to", Hint: "set CORDON_STORE to the URL of an empty PostgreSQL database"}
	}
	rows, err := a.site.Store.MoveIn()
	return a.reportCopy(rows, err, "moved the store to "+a.site.Store.Address().Name, "keep CORDON_STORE set; other machines also need this one's host key, in CORDON_KEY_FILE")
}

func (a *app) backUpStore(args []string) error {
	rows, err := a.site.Store.Backup(args[0])
	return a.reportCopy(rows, err, "backed the store up to "+args[0], "it does not hold the host key, without which it cannot be restored")
}

func (a *app) restoreStore(args []string) error {
	rows, err := a.site.Desk().Restore(args[0])
	return a.reportCopy(rows, err, "restored the store from "+args[0],
		"everything is paused and open runs are revoked: keys, spending and removals since the back-up are forgotten",
		"check the targets, reviewers and tokens, then: cordon resume")
}

func (a *app) reportCopy(rows int64, err error, did string, notes ...string) error {
	if errors.Is(err, store.ErrNotEmpty) {
		return &statedir.StateError{Msg: err.Error(), Hint: "nothing was changed; use a new database, or for an embedded store set the cordon.db files aside"}
	} else if err != nil {
		return err
	}
	say("%s (%d rows)", did, rows)
	for _, note := range notes {
		say("%s", note)
	}
	if a.json {
		return printJSON(map[string]any{"rows": rows})
	}
	return nil
}
