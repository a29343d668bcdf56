package changes

import (
	"fmt"

	"github.com/cordon-run/cordon/internal/runs/resign"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/store"
)

// Sign has the user's git sign what a run has applied, and gives the run the signed commits in place of its own.
// The run is not frozen while git asks for a key. To call it again finishes what an error left undone.
func Sign(s *statedir.Dir, id string) (all resign.Result, err error) {
	r, err := s.Store.Run(id)
	if err == nil && r.State != store.Running {
		r, err = reviewable(s, id)
	}
	if err != nil || r.Stage == "" {
		return all, err
	} else if err := CheckWorkspace(r); err != nil {
		return all, err
	}
	repos, err := apply.ReadBrought(s.StageDir(r.Stage))
	if err != nil || len(repos) == 0 {
		return all, err
	}
	all.Left = map[string]int{}
	var failed error
	for _, brought := range repos {
		done, err := resign.Sign(brought)
		if err != nil {
			failed = &statedir.StateError{Msg: fmt.Sprintf("nothing was signed in %s: %v", brought.Dir, err)}
		}
		all.Commits, all.Tags, all.Moved = all.Commits+done.Commits, all.Tags+done.Tags, append(all.Moved, done.Moved...)
		for why, count := range done.Left {
			all.Left[why] += count
		}
	}
	if _, err := applyRevision(s, id, revision{Signatures: true}); err != nil && failed == nil {
		failed = &statedir.StateError{Msg: "the run still has its commits unsigned: " + err.Error(), Hint: "before you sync or apply it, repeat: cordon sign " + id}
	}
	return all, failed
}
