package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// defaultStored bounds a tenant's paused sandboxes and snapshots.
const defaultStored = 10_000

// A Quota bounds one tenant's sandboxes on all gateways together. A zero field has the default.
type Quota struct {
	Sandboxes int           // open at one time
	Stored    int           // paused, and snapshots
	Memory    int64         // in use at one time
	CPU       time.Duration // in a day, by UTC
}

// Quotas has them by tenant, and under "" those of every tenant. It is the value of a flag.
type Quotas map[string]Quota

// Set adds one, written as [TENANT:]NAME=VALUE,NAME=VALUE.
func (q *Quotas) Set(text string) error {
	tenant, list := "", text
	if i := strings.LastIndexByte(text, ':'); i == 0 {
		return errors.New("the tenant's name is empty")
	} else if i > 0 {
		tenant, list = text[:i], text[i+1:]
	}
	quota := (*q)[tenant]
	for part := range strings.SplitSeq(list, ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(part), "=")
		if err := quota.set(name, value); err != nil {
			return err
		}
	}
	if *q == nil {
		*q = Quotas{}
	}
	(*q)[tenant] = quota
	return nil
}

func (q *Quota) set(name, value string) (err error) {
	var positive bool
	var example string
	switch name {
	case "sandboxes":
		q.Sandboxes, err = strconv.Atoi(value)
		positive, example = q.Sandboxes > 0, "100"
	case "stored":
		q.Stored, err = strconv.Atoi(value)
		positive, example = q.Stored > 0, "1000"
	case "memory":
		q.Memory, err = contractfile.ParseSize(value)
		positive, example = q.Memory > 0, "8GiB"
	case "cpu":
		q.CPU, err = time.ParseDuration(value)
		positive, example = q.CPU > 0, "10h"
	default:
		return fmt.Errorf("there is no quota %q; there are sandboxes, stored, memory and cpu", name)
	}
	if err != nil || !positive {
		return fmt.Errorf("%s must be over zero, as in %[1]s=%s", name, example)
	}
	return nil
}

func (*Quotas) String() string { return "" }

// Type names the flag's value.
func (*Quotas) Type() string { return "quota" }

// of returns a tenant's quota. An operator's sandboxes have no tenant, and no quota.
func (q Quotas) of(tenant string) Quota {
	if tenant == "" {
		return Quota{}
	}
	own, every := q[tenant], q[""]
	return Quota{
		Sandboxes: cmp.Or(own.Sandboxes, every.Sandboxes), Stored: cmp.Or(own.Stored, every.Stored, defaultStored),
		Memory: cmp.Or(own.Memory, every.Memory), CPU: cmp.Or(own.CPU, every.CPU),
	}
}

// isNamed is false where a site has no tenants to keep apart.
func isNamed(tenant string) bool { return tenant != "" && tenant != store.DefaultTenant }

// share returns how much of one gateway's capacity a tenant may have: half, unless it has a quota.
func (q Quotas) share(tenant string, capacity int) int {
	if isNamed(tenant) && q.of(tenant).Sandboxes == 0 {
		return (capacity + 1) / 2
	}
	return capacity
}

func overQuota(fix, format string, args ...any) error {
	return gate.Refuse(policy.RateLimited, fmt.Sprintf(format, args...), fix+", or have an operator raise --quota")
}

// checkCount refuses a sandbox that would be one more open than its tenant may have.
func (all *Sandboxes) checkCount(tx *store.Tx, e *entry) error {
	most := all.Quotas.of(e.Tenant).Sandboxes
	if most == 0 || e.State != store.SandboxOpen {
		return nil
	}
	open, err := tx.CountSandboxes(store.SandboxFilter{Tenant: &e.Tenant, States: []store.SandboxState{store.SandboxOpen}})
	if err == nil && open >= most {
		return overQuota("close or pause one", "the tenant %s has %d sandboxes open, which is its quota", e.Tenant, open)
	}
	return err
}

// checkStored refuses new sandboxes, and never a pause, which would lose work.
func (all *Sandboxes) checkStored(tx *store.Tx, tenant string) error {
	most := all.Quotas.of(tenant).Stored
	if most == 0 {
		return nil
	}
	stored, err := tx.CountSandboxes(store.SandboxFilter{Tenant: &tenant, States: []store.SandboxState{store.SandboxPaused, store.SandboxSnapshot}})
	if err == nil && stored >= most {
		return overQuota("delete some", "the tenant %s has %d paused sandboxes and snapshots, and its quota is %d", tenant, stored, most)
	}
	return err
}
