package projectdir

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// ownerFile lies beside the private home of an instance of a target, and says whose it is.
const ownerFile = "owner"

// OpenTargetHome gives each instance of a target a private home, which its later processes have again.
// The default tenant's is the one that a shared instance has.
func OpenTargetHome(s *statedir.Dir, t *contract.Target, owner toolcall.Owner) (*Project, error) {
	whose, _ := json.Marshal(owner) // strings always encode
	name := t.Reach.Name
	if cmp.Or(owner.Tenant, store.DefaultTenant) != store.DefaultTenant || owner.Era+owner.Run != "" {
		name += "\x00" + string(whose)
	}
	p, err := OpenProject(s, cmp.Or(t.Dir, s.Home), name)
	if err != nil {
		return nil, fmt.Errorf("open the private home: %w", err)
	}
	return p, os.WriteFile(filepath.Join(p.Path, ownerFile), whose, 0o600)
}

// CollectTargetHomes removes the homes of runs that have ended, and of tenants that were reset or deleted.
func CollectTargetHomes(s *statedir.Dir) (err error) {
	projects, _ := os.ReadDir(filepath.Join(s.Home, "projects"))
	for _, entry := range projects {
		dir := filepath.Join(s.Home, "projects", entry.Name())
		var owner toolcall.Owner
		if whose, failure := os.ReadFile(filepath.Join(dir, ownerFile)); failure != nil || json.Unmarshal(whose, &owner) != nil {
			continue
		}
		gone, failure := owner.Gone(s.Store)
		if gone {
			_, failure = CollectProject(dir, true, nil)
		}
		err = errors.Join(err, failure)
	}
	return err
}
