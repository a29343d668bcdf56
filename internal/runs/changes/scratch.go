package changes

import (
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// OpenScratch opens a new state folder, named by its real path. Its store is embedded, whatever $CORDON_STORE says.
func OpenScratch(home string, notify func(string)) (*statedir.Dir, error) {
	db, err := store.OpenAt(home, "")
	if err != nil {
		return nil, err
	}
	return &statedir.Dir{Home: home, Store: db, Notify: notify}, nil
}
