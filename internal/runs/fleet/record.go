package fleet

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/disks"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	recordVersion = 1
	maxRuns       = 100 // that a record lists
	maxKeys       = 16
	// lookAgain is how often a sandbox with no lease is checked for an owner that has gone.
	lookAgain = time.Hour
)

// A record is the stored part of a sandbox that no query reads.
type record struct {
	Version int         `json:"version"`
	Recipe  Recipe      `json:"recipe"`
	Actor   proof.Actor `json:"actor"`
	Parent  string      `json:"parent,omitempty"` // the run of the last agent that started or renewed it
	Era     string      `json:"era,omitempty"`    // of its tenant
	Keys    []string    `json:"keys,omitempty"`   // names of the tokens that were lately given access to it
	Expires time.Time   `json:"expires,omitzero"`
	Of      string      `json:"of,omitempty"` // the sandbox that it was copied from

	Folder string         `json:"folder,omitempty"` // its workspace, unless its recipe made one or it is bare
	Image  contract.Image `json:"image,omitzero"`   // on which its disk has a layer
	Size   Size           `json:"size"`
	Seed   []byte         `json:"seed,omitempty"`  // of the placeholders that its files may hold
	Path   string         `json:"path,omitempty"`  // at which its processes saw its disk, if they had no mounts
	Ready  bool           `json:"ready,omitempty"` // its recipe's resources are in place
	From   string         `json:"from,omitempty"`  // the run whose changes its first run begins with
	Runs   []string       `json:"runs,omitempty"`

	Running bool   `json:"running,omitempty"`
	Ended   string `json:"ended,omitempty"` // why its last run did, until a caller has been told

	Host     string     `json:"host,omitempty"`    // the state folder in which it last had a disk
	OnDisk   bool       `json:"on_disk,omitempty"` // that disk is still there, and may have more than the checkpoint
	Saved    checkpoint `json:"saved,omitzero"`
	Refill   bool       `json:"refill,omitempty"`  // its next run takes the workspace from the checkpoint
	Restored time.Time  `json:"restored,omitzero"` // when it last lost what was written after this
	Unsaved  string     `json:"unsaved,omitempty"` // why its last checkpoint failed
	Untold   string     `json:"untold,omitempty"`  // what its next call must fail with, as a caller has to hear it
}

// A checkpoint says where in the bucket a sandbox's files are.
type checkpoint struct {
	Key   []byte     `json:"key"`
	At    disks.Pack `json:"at"`
	Taken time.Time  `json:"taken"`
	Base  string     `json:"base,omitempty"` // a digest of the workspace that its staged changes began from
}

// Size is what a sandbox's contract lets it take. Zero is the machine's default.
type Size struct {
	Memory int64        `json:"memory,omitempty"`
	Disk   int64        `json:"disk,omitempty"`
	CPU    contract.CPU `json:"cpu,omitempty"`
}

// An entry is all that the store has of a sandbox.
type entry struct {
	store.Sandbox
	record
}

// newID is longer than a run's id, as the URL of a public port has no other secret.
func newID() string {
	var id [12]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

func decode(row store.Sandbox) (e entry, err error) {
	if err := json.Unmarshal(row.Body, &e.record); err != nil {
		return e, fmt.Errorf("the record of the sandbox %s is damaged: %w", row.ID, err)
	} else if e.Version != recordVersion {
		return e, fmt.Errorf("the sandbox %s was stored by a newer version of Cordon", row.ID)
	}
	e.Sandbox, e.Body = row, nil
	return e, nil
}

func (e *entry) row() store.Sandbox {
	row := e.Sandbox
	row.Body, _ = json.Marshal(e.record) // it has no value that can fail
	row.Due = e.Expires
	if e.Expires.IsZero() {
		row.Due = time.Now().Add(lookAgain)
	}
	if soon := time.Now().Add(time.Minute); e.State != store.SandboxOpen && e.Unsaved != "" && soon.Before(row.Due) {
		row.Due = soon
	}
	return row
}

// latest returns the run that has its changes, or "".
func (e *entry) latest() string {
	if len(e.Runs) == 0 {
		return e.From
	}
	return e.Runs[len(e.Runs)-1]
}

func (e *entry) leaseIsOver() bool { return !e.Expires.IsZero() && !time.Now().Before(e.Expires) }

// isBound reports whether it ends with the run that opened it.
func (e *entry) isBound() bool { return e.Owner == runOwner(e.Parent) }

// withLast returns a copy of a list that ends with item, and has at most so many.
func withLast(list []string, item string, most int) []string {
	list = append(slices.DeleteFunc(slices.Clone(list), func(other string) bool { return other == item }), item)
	return list[max(0, len(list)-most):]
}

func (all *Sandboxes) diskOf(e *entry) string { return filepath.Join(all.state.Disks(), e.Disk) }

// workspaceOf returns the host's folder that a sandbox works on, or "" if it is bare.
func (all *Sandboxes) workspaceOf(e *entry) string {
	if e.Workspace != "" {
		return filepath.Join(all.state.RecipeWorkspaces(), e.Workspace)
	}
	return e.Folder
}

// entry returns a copy, whose lists and maps must not be changed in place.
func (b *Sandbox) entry() *entry {
	b.mu.Lock()
	defer b.mu.Unlock()
	return new(b.stored)
}

// A durability says whether a change must survive a power cut.
type durability bool

const durable, noSync durability = true, false

func (all *Sandboxes) write(d durability, tenant string, f func(*store.Tx) error) error {
	if d == durable {
		return all.state.Store.Atomically(f, store.SandboxLock(tenant))
	}
	return all.state.Store.UpdateNoSync(f, store.SandboxLock(tenant))
}

// change stores what f makes of the entry. If another process has claimed the sandbox, the error is errMoved.
func (b *Sandbox) change(d durability, f func(*entry)) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	before, next := b.entry(), b.entry()
	f(next)
	if reflect.DeepEqual(before, next) {
		return nil
	}
	err := b.all.write(d, next.Tenant, func(tx *store.Tx) error {
		if next.State == store.SandboxOpen && before.State != store.SandboxOpen {
			if err := b.all.checkCount(tx, next); err != nil {
				return err
			}
		}
		return tx.SaveSandbox(next.row(), before.Claim)
	})
	if errors.Is(err, store.ErrChanged) {
		b.disown()
		return errMoved
	} else if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stored = *next
	if !next.Expires.Equal(before.Expires) {
		b.timer.Reset(b.nextLook())
	}
	return nil
}
