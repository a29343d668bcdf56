package recordcmd

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store/coord"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

func StoreCommand(a *invoke.Invocation) *cobra.Command {
	command := func(use, short string, args int, act func(a *invoke.Invocation, args []string) error) *cobra.Command {
		return a.AsOperator(use, short, cobra.ExactArgs(args), func(_ operator.Service, args []string) error { return act(a, args) })
	}
	return invoke.Group("store", "Back up and restore the store, or move it to PostgreSQL",
		command("status", "Show where the store is, and the processes that share it", 0, storeStatus),
		command("move", "Copy the embedded store to the empty PostgreSQL database in $CORDON_STORE", 0, moveStore),
		command("backup FILE", "Write the store, as it is at one moment, to a new file", 1, backUpStore),
		command("restore FILE", "Fill an empty store from a back-up, and leave it paused", 1, restoreStore))
}

func storeStatus(a *invoke.Invocation, _ []string) error {
	s, kind := a.State.Store, "sqlite"
	if s.Shared() {
		kind = "postgresql"
	}
	members, err := s.Peers.Members()
	if err != nil {
		return err
	} else if a.JSON {
		return invoke.PrintJSON(map[string]any{"kind": kind, "address": s.Address().Name, "processes": append([]coord.Member{}, members...)})
	}
	fmt.Println(kind, invoke.Escape(s.Address().Name))
	for _, m := range members {
		fmt.Println(invoke.Escape("process " + m.PID + " on " + m.Host))
	}
	return nil
}

func moveStore(a *invoke.Invocation, _ []string) error {
	if !a.State.Store.Shared() {
		return &statedir.InputError{Msg: "there is nowhere to move to", Hint: "set CORDON_STORE to the URL of an empty PostgreSQL database"}
	}
	rows, err := a.State.Store.MoveIn()
	return reportCopy(a, rows, err, "moved the store to "+a.State.Store.Address().Name, "keep CORDON_STORE set; other machines also need this one's host key, in CORDON_KEY_FILE")
}

func backUpStore(a *invoke.Invocation, args []string) error {
	rows, err := a.State.Store.Backup(args[0])
	return reportCopy(a, rows, err, "backed the store up to "+args[0], "it does not hold the host key, without which it cannot be restored")
}

func restoreStore(a *invoke.Invocation, args []string) error {
	rows, err := a.State.Operator().Restore(args[0])
	return reportCopy(a, rows, err, "restored the store from "+args[0],
		"everything is paused and open runs are revoked: keys, spending and removals since the back-up are forgotten",
		"check the targets, reviewers and tokens, then: cordon resume")
}

func reportCopy(a *invoke.Invocation, rows int64, err error, did string, notes ...string) error {
	if errors.Is(err, sqldb.ErrNotEmpty) {
		return &statedir.StateError{Msg: err.Error(), Hint: "nothing was changed; use a new database, or for an embedded store set the cordon.db files aside"}
	} else if err != nil {
		return err
	}
	invoke.Say("%s (%d rows)", did, rows)
	invoke.SayEach(notes)
	if a.JSON {
		return invoke.PrintJSON(map[string]any{"rows": rows})
	}
	return nil
}
