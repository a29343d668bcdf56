package gate

import (
	"time"

	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// CloseAfterRestore closes all that waited when a back-up was made, since it may have run
// afterwards. Each action keeps its key, so a retry is told this and sends nothing.
func CloseAfterRestore(tx *store.Tx) error {
	const why = "the store was restored from a back-up, and it may have run since that was made"
	open, err := tx.OpenActions("")
	for _, a := range open {
		switch {
		case err != nil:
			return err
		case a.Status == store.Pending:
			a.Expires = time.Now()
			err = closePending(tx, a, Refuse(policy.Expired, why, "look at the target before you propose it again"))
		case a.Status == store.InFlight:
			a.Status, a.Message, a.Fix = store.Unknown, why, SettleHint(a.ID)
			err = finish(tx, a, "")
		default: // what the target shows now may be the doing of a write that is forgotten
			a.Recheck = (time.Time{})
			if a.Undo != nil && !a.Undo.Done {
				a.Undo.Done, a.Undo.Code, a.Undo.Message = true, string(policy.Unavailable), why
			}
			err = tx.Save(a)
		}
		if err == nil {
			err = tx.Reseal(a.Run)
		}
	}
	return err
}
