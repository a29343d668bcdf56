package layout

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/sandbox/agents"
	"github.com/cordon-run/cordon/internal/sandbox/homes"
)

// Settings change on both sides: the user edits them on the host, and the agent inside. Each start
// merges the two against the copy that was last given. Placeholders differ from run to run, so
// versions are compared with a mark in the place of each.

const (
	maxMerged       = 16 << 20 // of a larger file, the host's version is used
	maxPlaceholders = 256      // of earlier runs, which are still recognised
)

// A ledger says what a home was given. It lies beside the home, where no workload reaches.
type ledger struct {
	Files        map[string]given
	Placeholders [][2]string // each with its secret's name, the latest first
	Told         []string

	dir   string
	lock  *os.File
	saved []byte // empty if the home has had none
}

type given struct {
	Digest string // of the host's version, which is kept under this name
	Stamps string // of both files, if neither need be read while they stay the same
}

func openLedger(home string, placeholders map[string]string) (*ledger, error) {
	g := &ledger{dir: home + homes.LedgerSuffix}
	err := os.MkdirAll(g.dir, 0o700)
	if err == nil {
		g.lock, err = os.Open(g.dir)
	}
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(g.lock.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		return nil, errors.Join(err, g.lock.Close())
	}
	g.saved, _ = os.ReadFile(g.dir + "/ledger.json")
	if json.Unmarshal(g.saved, g) != nil || g.Files == nil {
		g.saved, g.Files = nil, map[string]given{}
	}
	for name, placeholder := range placeholders {
		if pair := [2]string{placeholder, name}; !slices.Contains(g.Placeholders, pair) {
			g.Placeholders = slices.Insert(g.Placeholders, 0, pair)
		}
	}
	g.Placeholders = g.Placeholders[:min(len(g.Placeholders), maxPlaceholders+len(placeholders))]
	return g, nil
}

// save writes the ledger, and removes the versions that it no longer names.
func (g *ledger) save() error {
	data, err := json.Marshal(g)
	if err != nil || bytes.Equal(data, g.saved) {
		return err
	}
	if err := g.write("ledger.json", data); err != nil {
		return err
	}
	needed := map[string]bool{}
	for _, file := range g.Files {
		needed[file.Digest] = true
	}
	entries, err := os.ReadDir(g.dir)
	for _, entry := range entries {
		if len(entry.Name()) == 2*sha256.Size && !needed[entry.Name()] {
			err = errors.Join(err, os.Remove(filepath.Join(g.dir, entry.Name())))
		}
	}
	return err
}

func (g *ledger) write(name string, data []byte) error {
	temporary := filepath.Join(g.dir, rand.Text())
	if err := errors.Join(os.WriteFile(temporary, data, 0o600), os.Chmod(temporary, 0o644)); err != nil {
		return errors.Join(err, os.Remove(temporary))
	}
	return os.Rename(temporary, filepath.Join(g.dir, name))
}

func digestOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func mark(secret string) []byte { return []byte("${cordon:" + secret + "}") }

// marked replaces the placeholders of this run and earlier ones.
func (g *ledger) marked(data []byte) []byte {
	for _, pair := range g.Placeholders {
		if bytes.Contains(data, []byte(pair[0])) {
			data = bytes.ReplaceAll(data, []byte(pair[0]), mark(pair[1]))
		}
	}
	return data
}

// stamps changes when the host's file or the home's does.
func (h *privateHome) stamps(name string, host fs.FileInfo) string {
	own, err := h.root.Lstat(name)
	if err != nil || host == nil {
		return ""
	}
	a, _ := host.Sys().(*syscall.Stat_t)
	b, _ := own.Sys().(*syscall.Stat_t)
	return fmt.Sprint(a.Ino, a.Size, a.Ctim.Nano(), b.Ino, b.Size, b.Mtim.Nano())
}

// keep brings the host's version of a settings file into the home, and keeps what runs have changed in it.
// With no info, the host has no such file, and data is what should stand for it.
func (f *filling) keep(name string, data []byte, info fs.FileInfo) error {
	g := f.home.ledger
	f.home.kept[name] = true
	host, last := g.marked(data), g.Files[name]
	digest := digestOf(host)
	inside, mode := f.home.read(name, maxMerged+1)
	run, merged := g.marked(inside), host
	if len(run) > 0 && len(run) <= maxMerged && (g.saved != nil || len(host) == 0) && !agents.Broken(name, run) && digestOf(run) != last.Digest {
		merged = run
		if digest != last.Digest && (last.Digest != "" || len(host) > 0) {
			merged = f.mergeVersions(name, hostfs.Head(filepath.Join(g.dir, last.Digest), maxMerged), run, host)
		}
	}
	merged = f.home.setup.Final(name, merged)
	final := merged
	for secret, placeholder := range f.in.Placeholders {
		final = bytes.ReplaceAll(final, mark(secret), []byte(placeholder))
	}
	personal := !bytes.Equal(final, merged)
	if personal && !f.Alone { // the other run needs its own placeholders there
		f.home.own[name] = final
		f.home.setup.Note("another run is using this home, so what this one changes in ~/%s is not kept", name)
		return nil
	}
	if info == nil && len(final) == 0 {
		delete(g.Files, name)
		if last.Digest != "" {
			_ = f.home.root.Remove(name) // a run may have removed it, or put a folder there
		}
		return nil
	}
	if info != nil {
		mode = info.Mode().Perm()
	}
	if err := f.home.write(name, final, mode|0o600); err != nil {
		return err
	}
	next := given{Digest: digest}
	if !personal {
		next.Stamps = f.home.stamps(name, info)
	}
	g.Files[name] = next
	if digest == last.Digest || len(host) > maxMerged {
		return nil
	}
	return g.write(digest, host)
}

// mergeVersions falls back on the host's version, and sets the run's aside.
func (f *filling) mergeVersions(name string, base, run, host []byte) []byte {
	if bytes.Equal(run, host) {
		return host
	}
	if f.in.MergeText != nil {
		if merged, ok := agents.Merge(name, base, run, host, f.in.MergeText); ok {
			return merged
		}
	}
	aside := filepath.Join(".cordon-older-settings", name)
	if f.home.write(aside, run, 0o600) == nil {
		f.home.setup.Note("you and a run changed the same part of ~/%s; yours is used, and the run's is ~/%s inside", name, aside)
	}
	return host
}

// keepRest deals with the files that the host no longer has, and those that only a run has made.
func (f *filling) keepRest() error {
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(f.home.ledger.Files)), f.home.setup.Listed) {
		if _, isOwn := f.home.own[name]; f.home.kept[name] || isOwn {
			continue
		}
		if err := f.keep(name, nil, nil); err != nil {
			return fmt.Errorf("update ~/%s in the private home: %w", name, err)
		}
	}
	return nil
}
