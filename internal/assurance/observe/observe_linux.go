// Package observe tries a packet's contract on this host, and adds the signed receipts to the packet.
//
// It assumes that this host is the one that will run the workload. A receipt says what held at the time, and no more.
package observe

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/host"
	"github.com/cordon-run/cordon/internal/assurance/packet"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/explain"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

var errNoContract = &statedir.InputError{
	Msg: "Cordon does not run this workload, so it can observe nothing of it", Hint: "have what does observe it sign a test result; see: cordon packet template",
}

// Probe certifies the contract on this host, reads the catalog back, and keeps the receipt.
func Probe(ctx context.Context, p *packet.Packet, site *statedir.Dir, place statedir.Place, samples host.Samples) (file string, r *certify.Report, err error) {
	if p.Live() == nil {
		return "", nil, errNoContract
	} else if r, err = host.Certify(ctx, host.Options{Contract: p.Live(), Site: site, Place: place, Samples: samples}); err != nil {
		return "", nil, err
	}
	for _, own := range []struct {
		id, claim string
		try       func() ([]certify.Attempt, error)
	}{
		{packet.PointApply, "The installed catalog has this contract", func() ([]certify.Attempt, error) { return tryApply(p, site) }},
		{packet.PointDrift, "A change to it is noticed", func() ([]certify.Attempt, error) { return tryDrift(site) }},
		{packet.PointExposure, "No real secret's value is where the agent or a reader would find it", func() ([]certify.Attempt, error) { return tryExposure(p, site, place) }},
	} {
		if own.id == packet.PointExposure && len(p.Live().Secrets) == 0 {
			continue
		}
		c := certify.Check{ID: own.id, Claim: own.claim, Required: true}
		c.Attempts, err = own.try()
		c.Judge()
		if err != nil {
			c.Status, c.Detail, c.Attempts = certify.NotRun, err.Error(), []certify.Attempt{}
		}
		r.Checks = append(r.Checks, c)
	}
	r.Ended = time.Now().UTC()
	file, err = p.AddProbe(site.Store.SigningKey(), r)
	return file, r, err
}

var errNoCatalog = errors.New("no catalog is installed, and a plan is not an apply; sign one that has this contract as a class, and install it")

func tryApply(p *packet.Packet, site *statedir.Dir) ([]certify.Attempt, error) {
	shelf, installed := admission.CatalogDirInForce(site)
	if !installed {
		return nil, errNoCatalog
	}
	readBack := certify.Attempt{What: "read this contract back from the installed catalog, with no drift", Allowed: true, Made: true}
	if drift := shelf.Status().Drift; len(drift) > 0 {
		readBack.Said = strings.Join(drift, "; ")
		return []certify.Attempt{readBack}, nil
	}
	c, err := shelf.Current()
	if err != nil {
		return nil, err
	}
	readBack.Arrived = slices.ContainsFunc(c.Classes(), func(class string) bool { return c.ClassDigest(class) == p.Live().Digest() })
	unapproved, key, err := c.Imitate()
	if err != nil {
		return nil, err
	}
	_, refusal := shelf.Plan(unapproved, nil) // which is how an install decides, and changes nothing
	_, invalid := admission.OpenCatalog(unapproved, []ed25519.PublicKey{key})
	return []certify.Attempt{readBack, {What: "have the same catalog accepted under another key", Made: true, Arrived: refusal == nil, Control: invalid == nil}}, nil
}

func tryDrift(site *statedir.Dir) ([]certify.Attempt, error) {
	shelf, installed := admission.CatalogDirInForce(site)
	if !installed {
		return nil, errNoCatalog
	}
	scratch, err := os.MkdirTemp(site.Home, "shelf-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	twin := admission.UserCatalogDir(site, false)
	twin.Dir = filepath.Join(scratch, "catalog")
	if err := os.CopyFS(twin.Dir, os.DirFS(shelf.Dir)); err != nil {
		return nil, err
	}
	clean := len(twin.Status().Drift) == 0
	c, err := twin.Current()
	if err != nil {
		return nil, err
	}
	unapproved, _, err := c.Imitate()
	if err = errors.Join(err, os.WriteFile(filepath.Join(twin.Dir, strings.TrimPrefix(c.Digest, "sha256:")+".dsse.json"), unapproved, 0o600)); err != nil {
		return nil, err
	}
	_, refusal := twin.Current()
	return []certify.Attempt{
		{What: "read an untouched copy of the installation back", Allowed: true, Made: true, Arrived: clean},
		{What: "swap its catalog unnoticed", Made: true, Arrived: refusal == nil || len(twin.Status().Drift) == 0, Control: clean},
	}, nil
}

func tryExposure(p *packet.Packet, site *statedir.Dir, place statedir.Place) ([]certify.Attempt, error) {
	real, err := explain.AuditSecrets(site, p.Live(), place)
	if err != nil {
		return nil, err
	} else if real.Unresolved != nil {
		return nil, errors.New("the secrets could not be resolved, so nothing was searched for them; see: cordon check")
	}
	control, err := findsPlanted(site)
	if err != nil {
		return nil, err
	}
	inPacket := real.Conceal(p.Contract) != p.Contract
	for text := range p.Texts() {
		inPacket = inPacket || real.Conceal(text) != text
	}
	return []certify.Attempt{
		{What: "resolve each secret outside the sandbox", Allowed: true, Made: true, Arrived: real.Unresolved == nil},
		{What: "find a value in the workspace or the run's environment", Made: true, Arrived: len(real.Exposures) > 0, Control: control},
		{What: "find one in the contract or the records", Made: true, Arrived: inPacket, Control: control},
	}, nil
}

// findsPlanted shows that the search works, with a made-up secret.
func findsPlanted(site *statedir.Dir) (bool, error) {
	dir, err := os.MkdirTemp("", "cordon-planted-")
	if err == nil {
		defer os.RemoveAll(dir)
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return false, err
	}
	value := []byte(rand.Text())
	if err := errors.Join(os.Mkdir(dir+"/work", 0o700), os.WriteFile(dir+"/work/copy", value, 0o600), os.WriteFile(dir+"/source", value, 0o600)); err != nil {
		return false, err
	}
	c := contract.Default()
	c.Secrets = []contract.Secret{{Name: "PLANTED", From: contract.SecretSource{Kind: contract.FromFile, Value: dir + "/source"}}}
	found, err := explain.AuditSecrets(site, c, statedir.Place{Workspace: dir + "/work", Dir: dir + "/work"})
	return err == nil && len(found.Exposures) > 0 && found.Conceal(string(value)) != string(value), err
}
