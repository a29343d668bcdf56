package proofdir

import (
	"slices"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// PatchName is the name of an accepted patch, beside its proof's folder.
const PatchName = "changes.patch"

// The names, beside it too, of the run's commits as a git bundle and as text.
const (
	BundleName  = "commits.bundle"
	CommitsName = "commits.txt"
)

// A Patch is a result that was handed over as a file, and not applied.
type Patch struct {
	Digest    string   `json:"digest,omitempty"` // empty if none was written
	Accepted  bool     `json:"accepted"`
	Result    string   `json:"result,omitempty"`
	Verifiers []string `json:"verifiers,omitempty"`
	Receipts  []string `json:"receipts,omitempty"`
	Bundle    string   `json:"bundle,omitempty"`   // the digest of the commits that go with it
	LeftOut   int64    `json:"left_out,omitempty"` // changed paths
}

func (t *tally) notePatch(e proof.Event) error {
	if t.Patch != nil {
		t.forbid(e, "patch", "a run hands over one patch")
	}
	p := new(Patch)
	if err := e.ReadDetail(p); err != nil {
		return err
	}
	t.Patch = p
	if !p.Accepted {
		return nil
	}
	if code := t.Ending.ExitCode; code == nil || *code != 0 {
		t.forbid(e, "patch", "it is accepted, and the command had not succeeded")
	} else if !proof.IsDigest(p.Digest) || len(p.Verifiers) == 0 && p.Digest != proof.Digest(nil) {
		t.forbid(e, "patch", "it has no digest, or names no verifier")
	}
	for _, name := range p.Verifiers {
		if !t.accepted(name, p.Result, p.Receipts) {
			t.forbid(e, "patch", "the verifier %.80q had not accepted its result", name)
		}
	}
	return nil
}

// accepted reports whether one of receipts is a verifier's accept of result.
func (t *tally) accepted(verifier, result string, receipts []string) bool {
	return slices.ContainsFunc(receipts, func(digest string) bool {
		v := t.receipts[digest]
		return v.Verifier == verifier && v.Verdict == proof.Accept && v.Result == result
	})
}

func (r *reading) patch() error {
	p := r.Patch
	switch {
	case p == nil:
	case p.Digest == "":
		r.claim("No patch was handed over.")
	case !p.Accepted:
		r.claim("The patch %s was not accepted.", p.Digest)
	case len(p.Verifiers) == 0:
		r.claim("The run changed nothing, so its patch is empty and no verifier ran.")
	default:
		entries, err := r.manifest("patch", p.Result)
		if err != nil {
			return err
		}
		r.claim("The patch %s carries the result %s, of %s, which was accepted by: %s.", p.Digest, p.Result, describeEntries(entries), r.nameVerifiers(p.Verifiers))
		r.disclaim("What the patch makes of any tree but the one that the run started from.")
	}
	if p != nil && p.Accepted && p.Bundle != "" {
		r.claim("The run's commits were handed over with it, in a bundle with the digest %.80s.", p.Bundle)
	}
	if p != nil && p.Digest != "" && p.LeftOut > 0 {
		r.claim("The patch, and what the verifiers saw, leave out %s that the run changed.", plural(p.LeftOut, "path"))
	}
	return r.comparePatch(p)
}

func (r *reading) comparePatch(p *Patch) error {
	switch {
	case r.PatchFile == nil && p != nil && p.Accepted:
		r.disclaim("That any file is that patch: none was given, and no %s lies beside the proof.", PatchName)
		return nil
	case r.PatchFile == nil:
		return nil
	case p == nil && r.PatchFound:
		r.disclaim("Anything about the %s beside it: the run was not made with --out.", PatchName)
		return nil
	case p == nil || !p.Accepted:
		return broken("patch", "the run has no accepted patch")
	}
	digest, err := digestStream(r.PatchFile)
	if err != nil {
		return broken("patch", "%v", err)
	} else if digest != p.Digest {
		return broken("patch", "its digest is %s, and the accepted patch has %s", digest, p.Digest)
	}
	if r.PatchFound {
		r.claim("The %s beside the proof is that patch, byte for byte.", PatchName)
	} else {
		r.claim("The given patch is that patch, byte for byte.")
	}
	return nil
}
