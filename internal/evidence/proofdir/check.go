// Package proofdir writes and verifies proofs: folders, or archives of them, that
// hold a sealed log with the files that it binds, under one signed statement.
//
// Verify reads nothing but the folder and the keys that it is given, and its
// Report says both what the proof shows and what it does not. The folder may be
// hostile. The keys are assumed to come from elsewhere: whoever holds the host's
// private key can write any proof.
package proofdir

import (
	"cmp"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"slices"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// ErrNeedsRun reports a tree or a file that was to be checked against a period.
var ErrNeedsRun = errors.New("a tree, a file or a patch is checked against one run: name a folder under runs/ in this proof")

// Options is all that a reader brings from outside the proof.
type Options struct {
	// Key is the host's key alone. What other keys signed is then a non-claim.
	Key ed25519.PublicKey
	// Trust takes the place of Key. Once it lists a role, every signer in that role must be listed.
	Trust proof.Trust

	Contract string    // the digest that is required, unless empty
	Earlier  []byte    // a checkpoint that the log must extend, or nil
	Tree     *os.Root  // must hold the result, unless nil
	File     io.Reader // must be a file of the result, unless nil
	Produced bool      // compare those two with what the run produced, not with what stands promoted

	PatchFile  io.Reader // must be the accepted patch, unless nil
	PatchFound bool      // it was not asked for, but lay beside the proof, so a proof that binds no patch passes it over
}

// A Report says what a proof shows. Its text may hold any bytes.
type Report struct {
	*Facts
	Period     *Period  `json:"period,omitempty"`
	Signer     string   `json:"signer"` // the id of the host's key
	Events     int64    `json:"events"`
	Incomplete bool     `json:"incomplete"`
	Command    []string `json:"command,omitempty"`
	Disclosed  int64    `json:"disclosed,omitempty"` // events whose private text is there
	Claims     []string `json:"claims"`
	NonClaims  []string `json:"non_claims"`

	Runs    []*Report `json:"runs,omitempty"`
	LeftOut []string  `json:"left_out,omitempty"`
}

func (r *Report) claim(format string, args ...any) {
	r.Claims = append(r.Claims, fmt.Sprintf(format, args...))
}

func (r *Report) disclaim(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(r.NonClaims, text) {
		r.NonClaims = append(r.NonClaims, text)
	}
}

// A reading is the verification of one statement and its files.
type reading struct {
	Options
	files
	*Report
	hosts     []ed25519.PublicKey // passed in
	retired   []ed25519.PublicKey // named by the statement
	signer    ed25519.PublicKey
	signed    proof.Envelope
	disclosed disclosed
	demands   []demand                 // the contracts that say which verifiers must accept
	unchecked []string                 // verifiers whose keys were not passed in
	opened    map[string]proof.Receipt // by digest
	digest    string                   // of the statement's file
	earlier   []proof.Checkpoint       // that the log must extend
}

// Verify checks the proof of a run or a period. Apart from ErrNeedsRun, an
// error is a *BrokenError.
func Verify(fsys fs.FS, o Options) (*Report, error) {
	r, err := startReading(fsys, o)
	if err != nil {
		return nil, err
	}
	var kind struct{ PredicateType string }
	if json.Unmarshal(r.signed.Payload, &kind) == nil && kind.PredicateType == PeriodType {
		err = r.period()
	} else {
		err = r.run()
	}
	if err != nil {
		return nil, err
	}
	r.disclaim("That the host was honest: whoever holds its key could have made this proof up.")
	return r.Report, nil
}

func startReading(fsys fs.FS, o Options) (*reading, error) {
	r := &reading{Options: o, files: files{fsys, map[string]string{}}, Report: new(Report), opened: map[string]proof.Receipt{}, hosts: o.Trust.Keys(proof.RoleHost)}
	if o.Key != nil {
		r.hosts = append(r.hosts, o.Key)
	}
	raw, err := r.unbound(statementFile, proof.MaxEnvelopeSize)
	if err != nil {
		return nil, err
	}
	if r.signed, err = proof.ParseEnvelope(raw); err == nil {
		r.signer, err = r.signed.Signer(r.hosts)
	}
	if err != nil {
		return nil, broken(statementFile, "the host's signature: %v", err)
	}
	r.digest, r.Signer = proof.Digest(raw), proof.KeyID(r.signer)
	return r, nil
}

// statement decodes the predicate, of which s is a part, and checks the
// folder's content and the bundle's signature.
func (r *reading) statement(predicateType string, predicate any, s *signers) error {
	subjects, err := r.signed.Read(predicateType, predicate)
	if err != nil {
		return broken(statementFile, "%v", err)
	}
	for _, subject := range subjects {
		if len(subject.Name) > 200 || !fs.ValidPath(subject.Name) || !proof.IsDigest(subject.Digest) || r.bound[subject.Name] != "" {
			return broken(statementFile, "the subject %.100q is malformed or repeated", subject.Name)
		}
		r.bound[subject.Name] = subject.Digest
	}
	for _, text := range s.EarlierKeys {
		key, err := proof.DecodeKey(text)
		if err != nil {
			return broken(statementFile, "an earlier key: %v", err)
		}
		r.retired = append(r.retired, key)
	}
	if s.BundleKey == "" {
		if len(r.Trust.Keys(proof.RoleBundle)) > 0 {
			r.disclaim("No bundle key signed this proof.")
		}
		return r.inventory(statementFile)
	}
	if err := r.inventory(statementFile, bundleFile); err != nil {
		return err
	}
	return r.bundle(s.BundleKey)
}

func (r *reading) bundle(announced string) error {
	raw, err := r.unbound(bundleFile, proof.MaxCheckpointSize)
	if err != nil {
		return err
	}
	var p bundlePredicate
	key, err := proof.DecodeKey(announced)
	if err == nil {
		_, err = proof.Open(raw, BundleType, &p, key)
	}
	if err != nil {
		return broken(bundleFile, "%v", err)
	} else if p.Statement != r.digest {
		return broken(bundleFile, "it signs another statement")
	}
	switch name := r.Trust.Name(proof.RoleBundle, key); {
	case name != "":
		r.claim("The bundle key %q signed this proof too.", name)
	case len(r.Trust.Keys(proof.RoleBundle)) > 0:
		return broken(bundleFile, "its signer, %s, is not a bundle key in the trust file", proof.KeyID(key))
	default:
		r.disclaim("Who signed the bundle: no bundle key was passed in.")
	}
	return nil
}

// log checks the checkpoint and the events.
func (r *reading) log(origin string, visit func([]byte) error) error {
	signed, err := r.read(checkpointFile, proof.MaxCheckpointSize)
	if err != nil {
		return err
	}
	v, err := proof.NewVerifier(signed, origin, r.signer)
	if err != nil {
		return broken(checkpointFile, "%v", err)
	}
	var since proof.Checkpoint
	if r.Earlier != nil {
		if since, err = proof.OpenCheckpoint(r.Earlier, origin, slices.Concat(r.hosts, r.retired)...); err != nil {
			return broken("earlier checkpoint", "%v", err)
		}
		r.earlier = append(r.earlier, since)
	}
	if err := r.events(v, r.earlier, visit); err != nil {
		return err
	}
	if r.bound[privateFile] != "" {
		if err := r.privateText(v.Restarted()); err != nil {
			return err
		}
	}
	r.Events = v.Checkpoint().Size
	host := r.Signer
	if name := r.Trust.Name(proof.RoleHost, r.signer); name != "" {
		host = fmt.Sprintf("%q (%s)", name, host)
	}
	r.Claims = slices.Insert(r.Claims, 0, fmt.Sprintf("The host key %s sealed these %s, and none was changed, removed or added.", host, plural(r.Events, "event")))
	if r.Earlier != nil {
		r.claim("The log extends the earlier checkpoint of %s: nothing in it was cut or rewritten.", plural(since.Size, "event"))
	}
	if len(r.earlier) == 0 {
		r.disclaim("That the log ends here: it may have been sealed again later. A checkpoint kept elsewhere (--since-checkpoint) shows a cut.")
	}
	return nil
}

func (r *reading) run() error {
	var p runPredicate
	if err := r.statement(RunType, &p, &p.signers); err != nil {
		return err
	}
	t := newTally()
	t.reviewers = slices.DeleteFunc(slices.Clone(r.Trust), func(k proof.TrustedKey) bool { return k.Role != proof.RoleReviewer })
	if err := r.log(proof.RunOrigin(p.Run), t.add); err != nil {
		return err
	}
	t.finish()
	if t.fault != nil {
		return t.fault
	}
	if err := sameFacts(p.Facts, t.Facts); err != nil {
		return err
	}
	if t.incomplete() && !p.Incomplete {
		return broken("incomplete", "the log has no proper end, and the statement does not say so")
	}
	facts := t.Facts // a copy, so that the tally's tables can be freed
	r.Facts, r.Incomplete = &facts, p.Incomplete
	if p.Reviews {
		if err := t.attachReviews(); err != nil {
			return broken("review", "%v", err)
		}
	}
	if err := r.runFiles(t.attachments, p.CommandSalt); err != nil {
		return err
	}
	if err := r.contracts(p.ContractConcealed); err != nil {
		return err
	}
	r.Ending.Failure = cmp.Or(r.Ending.Failure, r.disclosed.failure)
	r.describeRun(p.Unsealed)
	if t.private == 0 && len(r.Calls.List) > 0 { // as in a log of the first release, which has no salts
		r.disclaim("That the calls' arguments and states stay secret: the log has their digests, from which short or predictable values can be guessed.")
	} else if t.private > r.Disclosed {
		r.disclaim("%s", withheld(t.private))
	}
	r.describeApprovals()
	if err := r.reviews(t.reviews, p.Reviews); err != nil {
		return err
	}
	if err := r.servedCatalogs(t.lastAllowed); err != nil {
		return err
	}
	for _, step := range []func() error{r.catalog, r.result, r.receipts, r.promotions, r.patch, r.requiredVerifiers, r.content} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// sameFacts names the first field in which the statement departs from the events.
func sameFacts(stated, counted Facts) error {
	var fields [2]map[string]any
	for i, facts := range []Facts{stated, counted} {
		text, err := json.Marshal(facts)
		if err == nil {
			err = proof.DecodeJSON(text, &fields[i])
		}
		if err != nil {
			return broken(statementFile, "%v", err)
		}
	}
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(fields[0])), slices.Sorted(maps.Keys(fields[1]))) {
		if !reflect.DeepEqual(fields[0][name], fields[1][name]) {
			return broken(name, "the statement says one thing and the events another")
		}
	}
	return nil
}

func (r *reading) runFiles(attachments map[string]bool, commandSalt string) error {
	names := r.logFiles()
	if r.hasOwnContract() {
		names = append(names, contractFile)
	}
	for _, digest := range slices.Sorted(maps.Keys(attachments)) {
		if _, err := r.attachment("attachments", digest, proof.MaxManifestSize); err != nil {
			return err
		}
		names = append(names, attachmentFile(digest))
	}
	if r.bound[commandFile] != "" {
		words, err := r.read(commandFile, proof.MaxEnvelopeSize)
		if err != nil {
			return err
		} else if proof.SaltedCommandDigest(commandSalt, decodeCommand(words)) != r.CommandDigest {
			return broken(commandFile, "it is not the command that the log names")
		}
		r.Command, names = decodeCommand(words), append(names, commandFile)
	}
	return r.expect(names)
}
