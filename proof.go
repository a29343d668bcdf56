package cordon

import (
	"errors"
	"fmt"
	"os"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/proofdir"
)

// ErrBrokenProof is wrapped by the error for a proof that does not hold.
var ErrBrokenProof = errors.New("the proof does not hold")

// ProofOptions is what a reader brings from outside a proof. It needs Key or Trust.
type ProofOptions struct {
	Key   []byte // the host's public key, as cordon key public prints it
	Trust []byte // lines of ROLE NAME KEY, as cordon key trust prints them

	ContractDigest string // if set, the run must have been under this contract alone
	Tree           string // if set, this folder must hold what was applied
	Checkpoint     []byte // if not nil, the log must extend this earlier checkpoint
}

// A Proof is what verified evidence says. Its text may hold any bytes.
type Proof struct {
	Run            string // empty for a period
	ContractDigest string
	Signer         string // the fingerprint of the host's key
	Events         int64
	Incomplete     bool     // it was sealed after a crash, so its last events may be missing
	Claims         []string // what it shows
	NonClaims      []string // what it does not show
	Runs           []Proof  // of a period
}

// VerifyProof checks a folder from cordon proof export. It needs no server and no network.
func VerifyProof(dir string, o ProofOptions) (Proof, error) {
	options, err := o.parse()
	if err != nil {
		return Proof{}, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return Proof{}, err
	}
	defer root.Close()
	if o.Tree != "" {
		if options.Tree, err = os.OpenRoot(o.Tree); err != nil {
			return Proof{}, err
		}
		defer options.Tree.Close()
	}
	report, err := proofdir.Verify(root.FS(), options)
	if broken, ok := errors.AsType[*proofdir.BrokenError](err); ok {
		return Proof{}, fmt.Errorf("%w: %s", ErrBrokenProof, broken.Error())
	} else if err != nil {
		return Proof{}, err
	}
	return proofOf(report), nil
}

func (o ProofOptions) parse() (options proofdir.Options, err error) {
	options.Contract, options.Earlier = o.ContractDigest, o.Checkpoint
	switch {
	case (len(o.Key) == 0) == (len(o.Trust) == 0):
		err = errors.New("a proof is verified with either Key or Trust")
	case len(o.Key) > 0:
		options.Key, err = proof.ParsePublicKey(o.Key)
	default:
		options.Trust, err = proof.ParseTrust(o.Trust)
	}
	return options, err
}

func proofOf(r *proofdir.Report) Proof {
	p := Proof{Signer: r.Signer, Events: r.Events, Incomplete: r.Incomplete, Claims: r.Claims, NonClaims: r.NonClaims}
	if r.Facts != nil {
		p.Run, p.ContractDigest = r.Run, r.ContractDigest
	}
	for _, run := range r.Runs {
		p.Runs = append(p.Runs, proofOf(run))
	}
	return p
}
