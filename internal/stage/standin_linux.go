package stage

import (
	"bytes"
	"path/filepath"
	"slices"
	"sync"

	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage/record"
)

// Every version that a stage has is one with stand-ins, and so are its diffs, and what its verifiers
// see. Only a plan has the user's credentials, which it takes from the workspace as that is then.

// Concealer returns what gives a workspace's credentials their stand-ins.
func Concealer(home, workspace string, held []*redact.Redactor) standin.Concealer {
	return standin.Concealer{Held: held, Key: sync.OnceValues(func() (standin.Key, error) { return standin.KeyFor(home, workspace) })}
}

// noteStandIns keeps a snapshot's records for as long as the stage, since a checkpoint may have any of them.
func (s *Stage) noteStandIns(records []standin.Record) {
	s.lastStandIns = records
	known := map[standin.Record]bool{}
	for _, r := range s.Rec.StandIns {
		known[r] = true
	}
	for _, r := range records {
		if !known[r] {
			s.Rec.StandIns = append(s.Rec.StandIns, r)
		}
	}
}

// StandIns lists the credentials that the run's latest snapshot replaced, with paths as a person would type them.
func (s *Stage) StandIns() []standin.Record {
	records := s.lastStandIns
	if records == nil && s.Latest != nil { // it goes on from an earlier snapshot
		records = slices.DeleteFunc(slices.Clone(s.Rec.StandIns), func(r standin.Record) bool { return !HasStandIn(s.Latest.TextOf(s.Latest.NodeAt(r.Path)), r) })
	}
	records = slices.Clone(records)
	for i := range records {
		records[i].Path = s.Show(records[i].Path)
	}
	return records
}

// StandInsOf lists the stand-ins that a file has had in any snapshot.
func (s *Stage) StandInsOf(path string) (records []standin.Record) {
	for _, r := range s.Rec.StandIns {
		if r.Path == path {
			records = append(records, r)
		}
	}
	return records
}

// HasStandIn reports whether a stand-in is in text.
func HasStandIn(text []byte, r standin.Record) bool { return bytes.Contains(text, []byte(r.Text)) }

// TextOf returns the content of a file that could have stand-ins, or nil.
func (w *Changeset) TextOf(n Node) []byte {
	data, _ := w.Read(n, 2*standin.MaxSettingsSize)
	return data
}

// PeekSeed returns what the placeholders in a stage's files were made from. The stage need not be open, or exist.
func PeekSeed(dir string) (seed standin.Key, found bool) {
	var stored Record
	err := record.Read(filepath.Join(dir, StateFile), &stored)
	return stored.Seed, err == nil && stored.Seed != standin.Key{}
}
