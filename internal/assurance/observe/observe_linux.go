// Package observe tries a packet's contract on this host, and adds the signed receipts to the packet.
//
// It assumes that this host is the one that will run the workload. A receipt says what held at the time, and no more.
package observe

import (
	"context"
	"crypto/ed25519"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/guess"
	"github.com/cordon-run/cordon/internal/assurance/certify/host"
	"github.com/cordon-run/cordon/internal/assurance/packet"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

var errNoContract = &statedir.InputError{
	Msg: "Cordon does not run this workload, so it can observe nothing of it", Hint: "have what does observe it sign a test result; see: cordon packet template",
}

// Probe certifies the contract on this host, reads the catalog back, and keeps the receipt.
func Probe(ctx context.Context, p *packet.Packet, site *statedir.Dir, place statedir.Place, samples guess.Samples) (file string, r *certify.Report, err error) {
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
	} {
		c := certify.Check{ID: own.id, Claim: own.claim, Required: true}
		c.Attempts, err = own.try()
		c.Judge()
		if err != nil {
			c.Status, c.Detail, c.Attempts = certify.NotRun, err.Error(), []certify.Attempt{}
		}
		r.Checks = append(r.Checks, c)
	}
	addExposure(ctx, r, p, site, place)
	if ctx.Err() != nil {
		return "", nil, ctx.Err()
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
