package explain

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/runsecrets"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// auditExposures is how many findings end a search.
const auditExposures = 100

// bounds say how far a search goes.
type bounds struct {
	time     time.Duration
	fileSize int64
	grants   bool // it takes in the folders that the contract grants
}

// AuditSecrets resolves a contract's secrets, and looks for them in a run's variables, its workspace and git's history.
func AuditSecrets(s *statedir.Dir, c *contract.Contract, place statedir.Place) (Audit, error) {
	return audit(context.Background(), s, c, place, bounds{time: 30 * time.Second, fileSize: 64 << 20})
}

// AuditSecretsFully takes longer. It reads each file whole, and those that the contract grants too.
func AuditSecretsFully(ctx context.Context, s *statedir.Dir, c *contract.Contract, place statedir.Place) (Audit, error) {
	return audit(ctx, s, c, place, bounds{time: 10 * time.Minute, fileSize: math.MaxInt64, grants: true})
}

func audit(ctx context.Context, s *statedir.Dir, c *contract.Contract, place statedir.Place, b bounds) (Audit, error) {
	l, err := reach.LayoutFor(s, c, place)
	if err != nil {
		return Audit{}, err
	}
	set, err := runsecrets.Resolve(c, reach.SecretOptions(s, c, place))
	a := Audit{Unresolved: err, Conceal: set.Conceal, Warnings: unreachable(c)}
	if set.Redactor() == nil {
		return a, nil
	}
	in := &search{Audit: &a, bounds: b, set: set, each: set.Redactors(), layout: l, workspace: place.Workspace, seen: map[string]bool{}}
	git, err := workspace.FindGit(place.Workspace)
	if err == nil {
		in.withStandIns, err = filesWithStandIns(s, c, place, set.Redactor())
	}
	if err != nil {
		return a, err
	}
	ctx, cancel := context.WithTimeout(ctx, b.time)
	defer cancel()
	in.ctx = ctx
	in.variables(c)
	for _, r := range in.roots(c, git) {
		in.files(r)
	}
	for _, objects := range contract.AddAll(in.histories, git.Alternates) {
		in.history(objects)
	}
	if in.large > 0 {
		in.miss("files over %d MiB were searched for secrets only that far: %d", b.fileSize>>20, in.large)
	}
	a.Warnings = append(a.Warnings, a.Unsearched...)
	return a, nil
}

func unreachable(c *contract.Contract) (warnings []string) {
	allowed := slices.Clone(c.Network.Allow)
	for _, rule := range c.Network.Requests {
		allowed = append(allowed, rule.Rule)
	}
	for _, s := range c.Secrets {
		for _, host := range s.Hosts {
			if c.TargetsUse(s.Name) && c.Network.Bars(host.Host, host.Port) || host.Host.IsLocalhost() && slices.Contains(c.Network.HostPorts, host.Port) || slices.ContainsFunc(allowed, func(rule contract.Rule) bool {
				return rule == host || rule.Reaches(host.Host, host.Port) || host.Reaches(rule.Host, rule.Port)
			}) {
				continue
			}
			warnings = append(warnings, fmt.Sprintf("secrets.%s: network.allow does not list %s, so nothing is sent there", s.Name, host))
		}
	}
	return warnings
}
