package stage

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// A StoredCheckpoint is stored by the names of its fields.
type StoredCheckpoint struct {
	Number  int
	Name    string
	Time    time.Time
	Why     string
	Thinned bool // nobody asked for it, so it may be dropped once it is old
	Version Version
}

// Public returns what a caller may see of it.
func (c StoredCheckpoint) Public() Checkpoint {
	sum := sha256.Sum256(slices.Concat(c.Version.Snapshot[:], c.Version.Changes[:], c.Version.Facts[:]))
	return Checkpoint{Number: c.Number, Name: c.Name, Time: c.Time, Why: c.Why, Digest: fmt.Sprintf("sha256:%x", sum)}
}

const whyQuiet = "the run had changed files"

// Limits on the checkpoints that are asked for.
const (
	maxNameLength  = 64
	maxCheckpoints = 10_000
)

// AddCheckpoint makes one of the latest version, unless the last is that. The caller saves the record.
func (s *Stage) AddCheckpoint(name, why string) *Checkpoint {
	all := slices.Clone(s.Rec.Checkpoints)
	next := StoredCheckpoint{Name: name, Time: time.Now(), Why: why, Thinned: why == whyQuiet, Version: s.Rec.Now}
	if len(all) > 0 {
		last := &all[len(all)-1]
		next.Number = last.Number + 1
		if last.Version == next.Version && (why != "" || last.Number > 0 && last.Name == "" && last.Why != "") {
			if why == "" {
				last.Name, last.Why = name, ""
			}
			last.Thinned = last.Thinned && next.Thinned
			s.Rec.Checkpoints = all
			made := last.Public()
			return &made
		}
	}
	s.Rec.Checkpoints = Thin(append(all, next), next.Time)
	made := next.Public()
	return &made
}

// Thin keeps the automatic checkpoints about a tenth of their age apart, so
// that there is one within a minute of ten minutes ago, and some hundred in all.
func Thin(all []StoredCheckpoint, now time.Time) (kept []StoredCheckpoint) {
	const recent, closest = 20, 10 // of the latest, all stay
	for i, c := range all {
		if c.Thinned && i > 0 && i < len(all)-recent && all[i+1].Time.Sub(kept[len(kept)-1].Time) < now.Sub(c.Time)/closest {
			continue
		}
		kept = append(kept, c)
	}
	return kept
}

// Checkpoints lists them, the start first.
func (s *Stage) Checkpoints() (all []Checkpoint) {
	for _, c := range s.Rec.Checkpoints {
		all = append(all, c.Public())
	}
	return all
}

// HasHistory reports whether there is a checkpoint after the start.
func (s *Stage) HasHistory() bool { return len(s.Rec.Checkpoints) > 1 }

// Parts lists the large folders and files that checkpoints do not hold whole, but only the run's changes to.
func (s *Stage) Parts() (parts []string) {
	w, err := s.load()
	if err != nil {
		return nil
	}
	for _, part := range w.Parts {
		if w.RepoOf(part) == nil {
			parts = append(parts, s.Show(part))
		}
	}
	return parts
}

// CheckName says why a checkpoint cannot have a name.
func CheckName(name string) error {
	odd := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_. ", r)
	}
	_, err := strconv.Atoi(name)
	if err == nil || len(name) > maxNameLength || strings.ContainsFunc(name, odd) {
		return fmt.Errorf("a checkpoint's name is up to %d bytes of letters, digits, spaces, dots, dashes and underscores, and is not a number", maxNameLength)
	}
	return nil
}

// ErrNameTaken means that the run has a checkpoint of that name.
var ErrNameTaken = errors.New("the run already has a checkpoint of that name")

// Checkpoint makes one of the latest captured version. The name may be empty.
func (s *Stage) Checkpoint(name string) (Checkpoint, error) {
	if _, err := s.CapturedChanges(); err != nil {
		return Checkpoint{}, err
	} else if err := errors.Join(s.Writable(), CheckName(name)); err != nil {
		return Checkpoint{}, err
	} else if _, err := s.CheckpointAt(name); name != "" && err == nil {
		return Checkpoint{}, ErrNameTaken
	} else if len(s.Rec.Checkpoints) >= maxCheckpoints {
		return Checkpoint{}, fmt.Errorf("the run has reached the limit of %d checkpoints", maxCheckpoints)
	}
	made := s.AddCheckpoint(name, "")
	return *made, s.Save(true)
}

// CheckpointAt takes a number or a name.
func (s *Stage) CheckpointAt(ref string) (StoredCheckpoint, error) {
	for _, c := range s.Rec.Checkpoints {
		if ref != "" && (c.Name == ref || strconv.Itoa(c.Number) == ref) {
			return c, nil
		}
	}
	return StoredCheckpoint{}, fmt.Errorf("%w: %q", ErrNoCheckpoint, ref)
}

// FindCheckpoint returns the checkpoint of a number or a name.
func (s *Stage) FindCheckpoint(ref string) (Checkpoint, error) {
	c, err := s.CheckpointAt(ref)
	return c.Public(), err
}

// AutoCheckpoint makes a checkpoint of a live run, and returns it unless nothing
// has changed since the last. It reads what it can before it calls freeze.
func (s *Stage) AutoCheckpoint(freeze func() (thaw func(), err error)) (made *Checkpoint, err error) {
	err = s.WithContentsKept(func() error {
		w, err := s.load()
		if err != nil {
			return err
		}
		_ = s.View.Read(snapshot.Running, w.unstored) // what it fails at is read below
		thaw, err := freeze()
		if err != nil {
			return err
		}
		err = s.CaptureView(snapshot.Frozen)
		thaw()
		if err != nil || s.Rec.Now == s.Rec.Checkpoints[len(s.Rec.Checkpoints)-1].Version {
			return err
		}
		made = s.AddCheckpoint("", whyQuiet)
		return s.Save(true)
	})
	return made, err
}
