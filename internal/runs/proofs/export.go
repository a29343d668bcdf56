// Package proofs exports runs' logs as signed proofs, and sends them to a collector.
//
// A proof has no private text unless its caller asks to disclose that.
package proofs

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/proofdir"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// An Export says where a proof goes, and what it holds beyond the usual.
type Export struct {
	Dir      string
	Disclose bool               // include the private text of events, the whole command, and what reviewers were shown
	Bundle   ed25519.PrivateKey // also sign with this key, unless nil
}

// ExportRun writes the proof of a run that has ended, or was granted.
func ExportRun(s *statedir.Dir, id string, to Export) error {
	if err := sealForProof(s, id); err != nil {
		return err
	}
	src, err := proofSource(s, id, to.Disclose)
	if err != nil {
		return err
	}
	return writeProof(s, to, func(x proofdir.Exporter) error { return x.Run(src) })
}

// ExportPeriod writes the site log, and the proof of each run that started in
// the period and is not running. It returns how many those are, and how many are running.
func ExportPeriod(s *statedir.Dir, since, until time.Time, to Export) (exported, running int, err error) {
	period := proofdir.Period{Since: since, Until: until, Exported: time.Now()}
	runs, err := s.Store.Runs(store.Filter{})
	if err != nil {
		return 0, 0, err
	}
	var ids []string
	for _, r := range slices.Backward(runs) {
		if !period.Covers(r.Started) {
			continue
		} else if r.State == store.Running {
			running++
		} else if err := sealForProof(s, r.ID); err != nil { // before the site log, which must hold that seal
			return 0, 0, fmt.Errorf("run %s: %w", r.ID, err)
		} else {
			ids = append(ids, r.ID)
		}
	}
	// The start of a run that is still going comes after the last seal.
	if err = s.Store.Verify(store.SiteLog); errors.Is(err, proof.ErrUnsealed) {
		err = s.Store.Log(store.SiteLog).Close(nil)
	}
	if err != nil {
		return 0, 0, fmt.Errorf("the site log: %w", err)
	}
	site, err := logSource(s, store.SiteLog)
	if err != nil {
		return 0, 0, err
	}
	if to.Disclose {
		site.Disclosed = disclosedEvents(s, store.SiteLog)
	}
	return len(ids), running, writeProof(s, to, func(x proofdir.Exporter) error {
		return x.Period(period, site, ids, func(id string) (proofdir.RunSource, error) { return proofSource(s, id, to.Disclose) })
	})
}

// sealForProof seals the events that a gateway has added since the last seal. It may go on
// adding: a proof holds the events of one checkpoint, and counts the rest as left out.
func sealForProof(s *statedir.Dir, id string) error {
	r, err := s.Store.Run(id)
	if err != nil || r.State == store.Running {
		return err
	}
	if behind, err := sealIsBehind(s, id); err != nil || !behind {
		return err
	}
	if r.Kind == store.Command { // without tool calls, nothing honest appends to it unsealed
		if calls, err := s.Store.Actions(id, "", 1); err != nil || len(calls) == 0 {
			return err
		}
	}
	return s.Store.Log(id).Close(nil)
}

func sealIsBehind(s *statedir.Dir, id string) (bool, error) {
	signed, err := s.Store.Checkpoint(id)
	if errors.Is(err, proof.ErrUnsealed) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	sealed, err := proof.OpenCheckpoint(signed, proof.RunOrigin(id), s.Store.PublicKeys()...)
	if err == nil {
		err = s.Store.RawEvents(id, sealed.Size, func(int64, []byte) error { return proof.ErrUnsealed })
	}
	if errors.Is(err, proof.ErrUnsealed) {
		return true, nil
	}
	return false, err
}

func logSource(s *statedir.Dir, id string) (proofdir.LogSource, error) {
	checkpoint, err := s.Store.Checkpoint(id)
	return proofdir.LogSource{Checkpoint: checkpoint, Events: func(visit func([]byte) error) error {
		return s.Store.RawEvents(id, 0, func(_ int64, raw []byte) error { return visit(raw) })
	}}, err
}

func disclosedEvents(s *statedir.Dir, id string) func(visit func(raw, text []byte) error) error {
	return func(visit func(raw, text []byte) error) error {
		return s.Store.StoredEvents(id, 0, func(e store.StoredEvent) error { return visit(e.Leaf, e.Private) })
	}
}

func proofSource(s *statedir.Dir, id string, disclose bool) (src proofdir.RunSource, err error) {
	r, err := s.Store.Run(id)
	if err != nil {
		return src, err
	} else if r.State == store.Running {
		return src, &statedir.StateError{Msg: "run " + id + " is still running", Hint: "a run has a proof once it has ended"}
	}
	src = proofdir.RunSource{ID: id, Contract: r.ContractText, Incomplete: r.Incomplete, Attachment: s.Store.Attachment}
	src.LogSource, err = logSource(s, id)
	if disclose {
		src.Command, src.CommandSalt, src.Reviews, src.Disclosed = r.Command, r.Salt, true, disclosedEvents(s, id)
	}
	return src, err
}

func writeProof(s *statedir.Dir, to Export, write func(proofdir.Exporter) error) error {
	return statedir.WriteFolder(to.Dir, func(draft string) error {
		err := write(proofdir.Exporter{Key: s.Store.SigningKey(), Earlier: s.Store.PublicKeys()[1:], Bundle: to.Bundle,
			Create: func(name string) (io.WriteCloser, error) {
				path := filepath.Join(draft, filepath.FromSlash(name))
				if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
					return nil, err
				}
				file, err := os.Create(path)
				return statedir.SyncedFile{File: file}, err
			}})
		if err != nil {
			return fmt.Errorf("no proof was written: %w", err)
		}
		return nil
	})
}
