package fleet

import (
	"cmp"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// The states in which an owner sees a sandbox.
const (
	StateNew      = "new"     // it has had no run
	StateRunning  = "running" // it has processes
	StateStopped  = "stopped" // its next call starts them
	StatePaused   = "paused"  // it takes no call until it is resumed
	StateSnapshot = "snapshot"
	StateClosed   = "closed"
)

// A Status is a sandbox as its owner sees it.
type Status struct {
	ID         string    `json:"id"`
	State      string    `json:"state"`
	Run        string    `json:"run,omitempty"`
	Runs       []string  `json:"runs"`
	Expires    time.Time `json:"expires_at,omitzero"`
	Template   string    `json:"template,omitempty"`
	Gateway    string    `json:"gateway,omitempty"`      // that has it, in a shared store
	Checkpoint time.Time `json:"checkpoint_at,omitzero"` // the bucket has what was written before this
	Unsaved    string    `json:"checkpoint_error,omitempty"`
	Restored   time.Time `json:"restored_to,omitzero"` // it once lost what was written after this

	Tenant, Name, Of string    `json:"-"`
	Opened           time.Time `json:"-"`
	Size             Size      `json:"-"`
	Settings         Settings  `json:"-"`
	owner            string
}

// Status says how it stands now.
func (b *Sandbox) Status() Status { return b.all.statusOf(b.entry()) }

func (all *Sandboxes) statusOf(e *entry) Status {
	s := Status{
		ID: e.ID, State: StateStopped, Run: e.latest(), Runs: append([]string{}, e.Runs...), Expires: e.Expires.UTC(),
		Template: e.Recipe.Template, Checkpoint: e.Saved.Taken.UTC(), Unsaved: e.Unsaved, Restored: e.Restored.UTC(),
		Tenant: e.Tenant, Name: e.Name, Of: e.Of, Opened: e.Opened.UTC(), Size: e.Size, Settings: e.Recipe.Settings, owner: e.Owner,
	}
	held := all.isAlive(e.Worker)
	switch {
	case e.State != store.SandboxOpen:
		s.State = string(e.State)
	case e.Running && held:
		s.State = StateRunning
	case len(e.Runs) == 0:
		s.State = StateNew
	}
	if held {
		s.Gateway = e.Host
	}
	return s
}

// NoSandbox is the refusal of a sandbox that is gone, or is another's.
func NoSandbox() error {
	return gate.Refuse(policy.NotFound, "there is no such sandbox: it may have been closed, or its lease may be over", "provision another")
}

// entries returns the rows of this service that a filter picks.
func (all *Sandboxes) entries(f store.SandboxFilter) (found []entry, err error) {
	f.Service = &all.service
	if all.service == "" {
		f.Worker = all.worker
	}
	rows, err := all.state.Store.Sandboxes(f)
	for i := 0; i < len(rows) && err == nil; i++ {
		var e entry
		e, err = decode(rows[i])
		found = append(found, e)
	}
	return found, err
}

// look reads what a caller may see, and claims nothing. One whose lease is over is shown as it is about to be.
func (all *Sandboxes) look(by Caller, f store.SandboxFilter) (found []Status, err error) {
	if err := by.mayLook(); err != nil {
		return nil, err
	} else if by.isAgent() {
		f.Owners = by.owners()
	}
	entries, err := all.entries(f)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		if !by.mayUse(&e) {
			continue
		} else if !e.leaseIsOver() {
			found = append(found, all.statusOf(&e))
		} else if all.pausesAtEnd(&e) {
			e.State = store.SandboxPaused
			found = append(found, all.statusOf(&e))
		}
	}
	return found, nil
}

func sandboxStates() []store.SandboxState {
	return []store.SandboxState{store.SandboxOpen, store.SandboxPaused}
}

// List returns a caller's sandboxes, on whichever gateway, the oldest first.
func (all *Sandboxes) List(by Caller) ([]Status, error) {
	return all.look(by, store.SandboxFilter{States: sandboxStates()})
}

// Get returns one of those.
func (all *Sandboxes) Get(by Caller, id string) (Status, error) {
	if !isID(id) {
		return Status{}, NoSandbox()
	}
	found, err := all.look(by, store.SandboxFilter{ID: id, States: sandboxStates()})
	if err != nil {
		return Status{}, err
	} else if len(found) == 0 {
		return Status{}, NoSandbox()
	}
	return found[0], nil
}

// Snapshots returns a caller's snapshots, the newest first.
func (all *Sandboxes) Snapshots(by Caller) ([]Status, error) {
	found, err := all.look(by, store.SandboxFilter{States: []store.SandboxState{store.SandboxSnapshot}})
	slices.Reverse(found)
	return found, err
}

// SizeHere fills in what a size leaves to this machine.
func (all *Sandboxes) SizeHere(s Size) Size {
	s.Memory, s.Disk = cmp.Or(s.Memory, machineMemory()), cmp.Or(s.Disk, diskSize(all.state.Home))
	return s
}

// Keys returns the names of the tokens that were lately given access to a sandbox, or with no id to each of so many, by id.
func (all *Sandboxes) Keys(id string, most int) (map[string][]string, error) {
	if id != "" && !isID(id) {
		return nil, nil
	}
	entries, err := all.entries(store.SandboxFilter{ID: id, States: sandboxStates(), Most: most})
	keys := map[string][]string{}
	for _, e := range entries {
		keys[e.ID] = e.Keys
	}
	return keys, err
}

// isID keeps from a query what could not be stored, and the empty text that would pick every row.
func isID(id string) bool {
	return id != "" && len(id) <= 64 && !slices.ContainsFunc([]byte(id), func(c byte) bool { return (c < '0' || c > '9') && (c < 'a' || c > 'f') })
}
