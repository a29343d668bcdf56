package packet

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/host"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func identity() string { return fmt.Sprintf("uid %d", os.Geteuid()) }

func (p *Packet) needsContract() error {
	if p.live == nil {
		return &statedir.InputError{Msg: "Cordon does not run this workload, so it can observe nothing of it", Hint: "have what does observe it sign a test result; see: cordon packet template"}
	}
	return nil
}

// Probe certifies the contract on this host, reads the catalog back, and keeps the receipt.
func (p *Packet) Probe(ctx context.Context, site *statedir.Dir, place statedir.Place, samples host.Samples) (file string, r *certify.Report, err error) {
	if err := p.needsContract(); err != nil {
		return "", nil, err
	} else if r, err = host.Certify(ctx, host.Options{Contract: p.live, Samples: samples}); err != nil {
		return "", nil, err
	}
	for _, own := range []struct {
		id, claim string
		try       func() ([]certify.Attempt, error)
	}{
		{pointApply, "The installed catalog has this contract", func() ([]certify.Attempt, error) { return p.tryApply(site) }},
		{pointDrift, "A change to it is noticed", func() ([]certify.Attempt, error) { return p.tryDrift(site) }},
		{pointExposure, "No real secret's value is where the agent or a reader would find it", func() ([]certify.Attempt, error) { return p.tryExposure(site, place) }},
	} {
		if own.id == pointExposure && len(p.live.Secrets) == 0 {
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
	file, _, err = p.add("probe", site.Store.SigningKey(), probeType, probeReceipt{p.Binding(), identity(), r})
	return file, r, err
}

var errNoCatalog = errors.New("no catalog is installed, and a plan is not an apply; sign one that has this contract as a class, and install it")

func (p *Packet) tryApply(site *statedir.Dir) ([]certify.Attempt, error) {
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
	readBack.Arrived = slices.ContainsFunc(c.Classes(), func(class string) bool { return c.ClassDigest(class) == p.live.Digest() })
	unapproved, key, err := c.Imitate()
	if err != nil {
		return nil, err
	}
	_, refusal := shelf.Plan(unapproved, nil) // which is how an install decides, and changes nothing
	_, invalid := admission.OpenCatalog(unapproved, []ed25519.PublicKey{key})
	return []certify.Attempt{readBack, {What: "have the same catalog accepted under another key", Made: true, Arrived: refusal == nil, Control: invalid == nil}}, nil
}

func (p *Packet) tryDrift(site *statedir.Dir) ([]certify.Attempt, error) {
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

func (p *Packet) tryExposure(site *statedir.Dir, place statedir.Place) ([]certify.Attempt, error) {
	real, err := reach.AuditSecrets(site, p.live, place)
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
	for _, text := range p.texts {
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
	found, err := reach.AuditSecrets(site, c, statedir.Place{Workspace: dir + "/work", Dir: dir + "/work"})
	return err == nil && len(found.Exposures) > 0 && found.Conceal(string(value)) != string(value), err
}

// Drill rehearses one trigger under an approved plan, and keeps the receipt.
func (p *Packet) Drill(ctx context.Context, site *statedir.Dir, trigger, plan string) error {
	if err := p.needsContract(); err != nil {
		return err
	}
	r, err := host.Rehearse(ctx, p.live, trigger)
	if err == nil {
		_, _, err = p.add("drill-"+trigger, site.Store.SigningKey(), drillType, drillReceipt{p.Binding(), p.Binary, p.Kernel, identity(), plan, r})
	}
	return err
}
