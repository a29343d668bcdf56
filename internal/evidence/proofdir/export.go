package proofdir

import (
	"bufio"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// An Exporter writes proofs. After an error, what it wrote is not a proof.
type Exporter struct {
	Key     ed25519.PrivateKey  // the host's
	Earlier []ed25519.PublicKey // the host's retired keys
	Bundle  ed25519.PrivateKey  // adds a second signature, unless nil
	// Create makes a file, and the folders above it. The name has slashes.
	Create func(name string) (io.WriteCloser, error)
}

// A LogSource is a stored log.
type LogSource struct {
	Checkpoint []byte
	Events     func(visit func(raw []byte) error) error
	// Disclosed, unless nil, is used in place of Events, and gives each event's private text too.
	Disclosed func(visit func(raw, text []byte) error) error
}

// A RunSource is what a host has kept of a run.
type RunSource struct {
	LogSource
	ID, Contract string
	Command      []string // nil keeps it undisclosed
	CommandSalt  string   // goes with Command
	Reviews      bool     // include what reviewers were shown
	Incomplete   bool
	Attachment   func(digest string) ([]byte, error)
}

// A folder collects the subjects of one statement.
type folder struct {
	Exporter
	dir      string
	subjects []proof.Subject
}

// Run writes the proof of one run.
func (x Exporter) Run(src RunSource) error {
	_, err := (&folder{Exporter: x}).run(src)
	return err
}

// Period writes the site log, and the proof of each run in ids. The site log
// must have been sealed after those runs ended.
func (x Exporter) Period(period Period, site LogSource, ids []string, open func(id string) (RunSource, error)) error {
	top := &folder{Exporter: x}
	if _, err := top.log(proof.SiteOrigin, site, newRoll(period).add); err != nil {
		return err
	}
	x.Bundle = nil // the one signature covers the runs too
	for _, id := range ids {
		src, err := open(id)
		if err != nil {
			return err
		}
		digest, err := (&folder{Exporter: x, dir: runFolder(id)}).run(src)
		if err != nil {
			return fmt.Errorf("run %s: %w", id, err)
		}
		top.subjects = append(top.subjects, proof.Subject{Name: path.Join(runFolder(id), statementFile), Digest: digest})
	}
	period = Period{period.Since.UTC(), period.Until.UTC(), period.Exported.UTC()}
	_, err := top.sign(PeriodType, periodPredicate{period, top.signers(), append([]string{}, ids...)})
	return err
}

func (f *folder) run(src RunSource) (statementDigest string, err error) {
	t := newTally()
	unsealed, err := f.log(proof.RunOrigin(src.ID), src.LogSource, t.add)
	if err != nil {
		return "", err
	}
	t.finish()
	concealed := slices.ContainsFunc(t.Contracts, func(c Followed) bool { return c.Text != c.Digest })
	if t.hasOwnContract() {
		if err := f.bind(contractFile, []byte(src.Contract)); err != nil {
			return "", err
		}
		concealed = concealed || proof.Digest([]byte(src.Contract)) != t.ContractDigest
	}
	reviews := src.Reviews && len(t.reviews) > 0
	if reviews {
		if err := t.attachReviews(); err != nil {
			return "", err
		}
	}
	if len(src.Command) > 0 {
		if proof.SaltedCommandDigest(src.CommandSalt, src.Command) != t.CommandDigest {
			return "", errors.New("the stored command is not the one in the log")
		}
		if err := f.bind(commandFile, proof.EncodeCommand(src.Command)); err != nil {
			return "", err
		}
	}
	for _, digest := range slices.Sorted(maps.Keys(t.attachments)) {
		data, err := src.Attachment(digest)
		if err == nil {
			err = f.bind(attachmentFile(digest), data)
		}
		if err != nil {
			return "", err
		}
	}
	return f.sign(RunType, runPredicate{t.Facts, f.signers(), src.Incomplete || t.incomplete(), unsealed, concealed, src.CommandSalt, reviews})
}

// log copies the sealed events, checking them against their seal as it goes.
// The checkpoint is signed again, so that the current key is all a reader needs.
func (f *folder) log(origin string, src LogSource, visit func([]byte) error) (unsealed int64, err error) {
	keys := append([]ed25519.PublicKey{f.Key.Public().(ed25519.PublicKey)}, f.Earlier...)
	v, err := proof.NewVerifier(src.Checkpoint, origin, keys...)
	if err != nil {
		return 0, err
	}
	signed, err := v.Checkpoint().Sign(f.Key)
	if err == nil {
		err = f.bind(checkpointFile, signed)
	}
	if err != nil {
		return 0, err
	}
	file, err := f.Create(path.Join(f.dir, eventsFile))
	if err != nil {
		return 0, err
	}
	hash := sha256.New()
	out := bufio.NewWriterSize(io.MultiWriter(file, hash), 256<<10)
	private := disclosureWriter{to: f}
	copyEvent := func(raw, text []byte) error {
		if v.Size() == v.Checkpoint().Size {
			unsealed++
			return nil
		}
		if err := v.Add(raw); err != nil {
			return err
		}
		err := visit(raw)
		if err == nil && src.Disclosed != nil {
			err = private.add(raw, text)
		}
		if err != nil {
			return fmt.Errorf("event %d: %w", v.Size(), err)
		}
		_, _ = out.Write(raw) // an error stays, for the next write to return
		return out.WriteByte('\n')
	}
	if src.Disclosed != nil {
		err = src.Disclosed(copyEvent)
	} else {
		err = src.Events(func(raw []byte) error { return copyEvent(raw, nil) })
	}
	if err == nil {
		err = errors.Join(v.Finish(), out.Flush())
	}
	f.subjects = append(f.subjects, proof.Subject{Name: eventsFile, Digest: proof.HashDigest(hash)})
	return unsealed, errors.Join(err, file.Close(), private.close())
}

func (f *folder) signers() (s signers) {
	for _, key := range f.Earlier {
		s.EarlierKeys = append(s.EarlierKeys, proof.EncodeKey(key))
	}
	if f.Bundle != nil {
		s.BundleKey = proof.EncodeKey(f.Bundle.Public().(ed25519.PublicKey))
	}
	return s
}

func (f *folder) sign(predicateType string, predicate any) (digest string, err error) {
	signed, err := proof.Sign(f.Key, predicateType, f.subjects, predicate)
	if err != nil {
		return "", err
	}
	digest = proof.Digest(signed)
	if err := f.write(statementFile, signed); err != nil || f.Bundle == nil {
		return digest, err
	}
	if signed, err = proof.Sign(f.Bundle, BundleType, []proof.Subject{{Name: statementFile, Digest: digest}}, bundlePredicate{digest}); err != nil {
		return "", err
	}
	return digest, f.write(bundleFile, signed)
}

func (f *folder) bind(name string, data []byte) error {
	f.subjects = append(f.subjects, proof.Subject{Name: name, Digest: proof.Digest(data)})
	return f.write(name, data)
}

func (f *folder) write(name string, data []byte) error {
	file, err := f.Create(path.Join(f.dir, name))
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}
