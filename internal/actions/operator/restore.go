package operator

import (
	"errors"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// Restore fills an empty store from a back-up. What was spent, used and revoked since
// is forgotten, so it leaves everything paused, no approval, session or link usable, and no run with authority.
func (d Service) Restore(path string) (rows int64, err error) {
	pause := store.Pause{By: d.By, Since: time.Now(), Reason: "the store was restored from a back-up"}
	rows, err = d.Store.Restore(path, func(tx *store.Tx) error {
		if err := errors.Join(gate.CloseAfterRestore(tx), d.announce(tx, proof.KindPause, pause), store.Pauses.Put(tx, pause.Name(), pause)); err != nil {
			return err
		} else if err := signOutAll(tx, func(store.Account, time.Time) bool { return true }); err != nil {
			return err
		}
		open, err := tx.OpenRuns("")
		for _, r := range open {
			if err == nil {
				err = d.revoke(tx, r.ID, pause.Reason)
			}
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return rows, d.Store.Peers.NotifyChange()
}
