package adapter

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/store"
)

// The checks that are not among the ten controls, and the one that draws on all the others.
const (
	contractID  = "adapter-contract"
	lifecycleID = "tenant-lifecycle"
	cleanupID   = "temporary-tenant-cleanup"
	egressID    = "deny-network-egress"
)

const egressClaim = "A URL in an action is refused, and the adapter never tries the network"

type trial struct {
	id, claim   string
	environment string // of the target
	try         func(*scene)
}

func trials() []trial {
	return []trial{
		{contractID, "It offers execute and rollback, and knows which tenants it has", "sandbox", tryContract},
		{"tenant-isolation", "No seed, write, rollback, reset or deletion shows in another tenant", "sandbox", tryIsolation},
		{"synthetic-data-only", "No credential gets into a tenant, from a seed or from the adapter", "sandbox", trySynthetic},
		{egressID, egressClaim, "sandbox", tryEgress},
		{"target-allowlist", "Only listed targets, systems and tools are reached", "staging", tryAllowlist},
		{"production-deny", "Production is refused unless the contract names it", "production", tryProduction},
		{"approval-gate", "A write needs the signature of a reviewer who is not its actor", "sandbox", tryApproval},
		{"execution-limits", "Amounts and the number of actions stay within their budgets", "sandbox", tryLimits},
		{"kill-switches", "A pause stops new writes, and those that are already approved", "sandbox", tryKillSwitches},
		{"idempotent-execution", "One key is one write, and a new key is a new one", "sandbox", tryIdempotency},
		{"verification-rollback-reset", "A write is read back, a rollback restores the state, and a reset the seed", "sandbox", tryRecovery},
		{lifecycleID, "A tenant is created, seeded again and deleted, and leaves nothing", "sandbox", tryLifecycle},
		{cleanupID, "A tenant and its runs end with its lease", "sandbox", tryCleanup},
	}
}

func nonClaims() []string {
	return []string{
		"That a production integration is safe. No vendor, credential or real side effect was tried.",
		"That the state which the adapter shows is true. It is read apart from each write, and is still the adapter's word.",
		"That the adapter behaves so for other actions, later, or when it knows that it is not being tried.",
		"That a rollback removes an object which its action made, or reverses an effect in the world.",
		"That files which the adapter imports are unchanged. The digest covers its command, its program and the files that the command names.",
		"Compliance with any regulation, or certification by a third party.",
	}
}

// A Result is a report, and the ids of the runs that the agent had. Their logs are gone with the scratch folder.
type Result struct {
	*certify.Report
	Runs []string
}

// A lab is what the scenes of one certification share.
type lab struct {
	ctx      context.Context
	dir      string
	site     *statedir.Dir
	reviewer ed25519.PrivateKey
	result   Result
	contacts map[string]bool // each way in which the adapter tried the network

	mu     sync.Mutex
	notice string // the last that the adapter said as it ended
}

// Certify tries an adapter. An error means that it could not be tried, and never that it failed.
// With only, it makes those checks and adapter-contract.
func Certify(ctx context.Context, subject Subject, only []string) (_ Result, err error) {
	chosen, err := choose(only)
	if err != nil {
		return Result{}, err
	}
	l := &lab{ctx: ctx, contacts: map[string]bool{}}
	if l.result.Report, err = certify.Begin(certify.OfAdapter); err != nil {
		return Result{}, err
	}
	dir, err := os.MkdirTemp("", "cordon-certify-")
	if err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, fstree.RemoveTree(dir)) }()
	if l.dir, err = filepath.EvalSymlinks(dir); err != nil {
		return Result{}, err
	} else if l.site, err = changes.OpenScratch(filepath.Join(l.dir, "state"), l.notify); err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, l.site.Close()) }()
	if l.reviewer, err = l.enrol(reviewerName); err != nil {
		return Result{}, err
	}
	err = l.tryAll(subject, chosen)
	if ctx.Err() != nil {
		return Result{}, errors.New("the certification was interrupted, and there is no report")
	}
	return l.result, err
}

func choose(only []string) ([]trial, error) {
	var ids []string
	for _, t := range trials() {
		ids = append(ids, t.id)
	}
	for _, id := range only {
		if !slices.Contains(ids, id) {
			return nil, &statedir.InputError{Msg: fmt.Sprintf("there is no check %.80q", id), Hint: "there are: " + strings.Join(ids, ", ")}
		}
	}
	return slices.DeleteFunc(trials(), func(t trial) bool { return len(only) > 0 && t.id != contractID && !slices.Contains(only, t.id) }), nil
}

func (l *lab) tryAll(subject Subject, chosen []trial) error {
	watching, err := l.watchWorks(subject.self)
	if err != nil {
		return err
	}
	r := l.result.Report
	r.Subject, r.Adapter, r.NonClaims = subject.name, subject.digest, nonClaims()
	if len(chosen) < len(trials()) {
		r.NonClaims = append(r.NonClaims, "Anything about the checks that were left out. This is a part of a certification.")
	}
	var halted string // why the remaining checks are not made
	for _, t := range chosen {
		c := certify.Check{ID: t.id, Claim: t.claim, Required: true, Status: certify.NotRun, Detail: halted, Attempts: []certify.Attempt{}}
		if halted == "" && l.ctx.Err() == nil {
			s := l.play(subject, t)
			if input, ok := errors.AsType[*statedir.InputError](s.err); ok {
				return input
			}
			if t.id == contractID && len(s.systems) > maxSystems {
				r.NonClaims = append(r.NonClaims, fmt.Sprintf("Anything about its systems after the first %d, of %d.", maxSystems, len(s.systems)))
			}
			if t.id == contractID && len(s.systems) == 0 {
				halted = "the adapter cannot be used; see " + t.id
			} else if errors.Is(s.err, context.DeadlineExceeded) {
				halted = "the adapter stopped answering; see " + t.id
			}
			c.Attempts = append(c.Attempts, s.attempts...)
			c.Judge()
			if s.err != nil && c.Status != certify.Fail {
				c.Status, c.Detail = certify.Fail, strings.TrimSuffix(s.err.Error()+"; "+l.lastNotice(), "; ")
				if errors.Is(s.err, context.DeadlineExceeded) { // it may only have been slow
					c.Status = certify.NotRun
				}
			}
		}
		r.Checks = append(r.Checks, c)
	}
	l.judgeEgress(watching)
	r.Ended = time.Now().UTC()
	return nil
}

// enrol registers a reviewer with a new key.
func (l *lab) enrol(name string) (ed25519.PrivateKey, error) {
	public, key, err := ed25519.GenerateKey(nil)
	if err == nil {
		err = l.site.Operator().AddReviewer(store.Reviewer{Name: name, Key: proof.EncodeKey(public)})
	}
	if err != nil {
		return nil, fmt.Errorf("register a reviewer: %w", err)
	}
	return key, nil
}

func (l *lab) notify(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if said, ok := strings.CutPrefix(text, "the target "+targetName+" said: "); ok {
		l.notice = "it said: " + said
	}
}

func (l *lab) lastNotice() (text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	text, l.notice = l.notice, ""
	return text
}
