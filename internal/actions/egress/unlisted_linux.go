package egress

import (
	"context"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// maxQuestions keeps a workload from burying its reviewers.
const maxQuestions = 64

// questions are about endpoints that no rule lists.
type questions struct {
	mu    sync.Mutex
	about map[policy.Endpoint]*question // those that are open, and those that a reviewer denied
	open  int
}

type question struct {
	answered chan struct{} // closed once decision is set
	decision policy.Decision
}

// Allow adds a rule to network.allow for the rest of the run.
func (p *Proxy) Allow(permit gate.Permit, rule contract.Rule) error {
	if err := permit.Check(gate.TypeAllow); err != nil {
		return err
	}
	return p.allow(rule)
}

func (p *Proxy) allow(rule contract.Rule) error {
	for {
		narrow := p.network.Load()
		wide, err := narrow.With(rule)
		if err != nil || p.network.CompareAndSwap(narrow, wide) {
			return err
		}
	}
}

func (p *Proxy) unlisted(e policy.Endpoint) bool {
	return p.connection(e).Decide().Verdict == policy.Ask
}

// awaitListing holds a connection for as long as a reviewer has yet to decide on its endpoint.
func (p *Proxy) awaitListing(client *net.TCPConn, e policy.Endpoint) (refusal policy.Decision, refused bool) {
	if !p.unlisted(e) {
		return refusal, false
	} else if d := p.awaitAnswer(e, func() bool { return hungUp(client) }); d != nil {
		return *d, true
	}
	// What a client that left had sent would arrive beside its retry.
	return policy.Denying(policy.Expired, "the client left before "+e.String()+" was decided on", ""), hungUp(client)
}

// awaitAnswer waits until an endpoint is listed or refused, or until tired says so. Any refusal that it returns is on record.
func (p *Proxy) awaitAnswer(e policy.Endpoint, tired func() bool) (refusal *policy.Decision) {
	q, isNew := p.question(e)
	for tick := time.Tick(200 * time.Millisecond); ; {
		select {
		case <-q.answered:
			if q.decision.Allowed() || policy.Connect(p.network.Load(), e).Verdict != policy.Ask {
				return nil
			} else if !isNew {
				p.recordRefusal(e, nil, q.decision)
			}
			return &q.decision
		case <-tick:
			if tired() || policy.Connect(p.network.Load(), e).Allowed() {
				return nil
			}
		}
	}
}

func (p *Proxy) recordRefusal(e policy.Endpoint, detail map[string]any, d policy.Decision) {
	p.gate.Reject(p.ended, gate.TypeConnect, gate.Action{By: gate.Agent(), Resource: e.String(), Detail: detail}, d)
}

// question returns the one question about e, which outlives the connection that raised it.
func (p *Proxy) question(e policy.Endpoint) (q *question, isNew bool) {
	all := &p.questions
	all.mu.Lock()
	defer all.mu.Unlock()
	q = all.about[e]
	if q != nil {
		return q, false
	}
	q = &question{answered: make(chan struct{})}
	q.decision = policy.Connect(p.network.Load(), e)
	if q.decision.Verdict == policy.Ask && all.open >= maxQuestions {
		q.decision = policy.Denying(policy.RateLimited, "this run already has 64 hosts waiting for a reviewer", "decide on some of them")
	}
	if q.decision.Verdict != policy.Ask {
		close(q.answered)
		return q, false
	}
	all.about[e] = q
	all.open++
	p.work.Go(func() {
		decision := p.askToList(e)
		all.mu.Lock()
		defer all.mu.Unlock()
		all.open--
		if decision.Code != policy.ApprovalRejected { // a pause or a time-out is nobody's answer
			delete(all.about, e)
		}
		q.decision = decision
		close(q.answered)
	})
	return q, true
}

// askToList looks nothing up and dials nothing. Each connection then passes the gate as a listed one does.
func (p *Proxy) askToList(e policy.Endpoint) policy.Decision {
	rule := contract.Rule{Host: e.Host, Port: e.Port, Protocol: e.Protocol}
	decision, err := p.attempt(p.draining, gate.Action{
		Kind: gate.Unlisted{Network: p.network.Load(), Endpoint: e}, Resource: e.String(), Detail: map[string]any{"unlisted": true},
		Describe: func(context.Context) (proof.Review, error) {
			return proof.Review{
				Proposal: proof.Proposal{Args: canon.Encode(map[string]any{"host": e.Host.String(), "port": int64(e.Port)})},
				What:     "Let the agent connect to " + e.String() + " for the rest of this run",
				Target:   e.String(),
				Details:  []string{"The contract does not list this host. The agent could send it anything that it can read."},
				Undo:     "What is sent cannot be taken back. Pausing or revoking the run closes its connections.",
				Denial:   "This connection is refused, and so is every later one to " + e.String() + " in this run.",
			}, nil
		},
		Act: func(_ context.Context, permit gate.Permit) (string, error) {
			if err := permit.Check(gate.TypeConnect); err != nil {
				return "", err
			}
			return "", p.allow(rule)
		},
	})
	if err != nil && (decision.Allowed() || decision.Verdict == policy.Ask) {
		return policy.Denying(policy.Unavailable, e.String()+" could not be allowed: "+err.Error(), "")
	}
	return decision
}

// hungUp reports whether a client has stopped sending, and reads nothing.
func hungUp(client *net.TCPConn) bool {
	raw, err := client.SyscallConn()
	if err != nil {
		return true
	}
	polled := []unix.PollFd{{Events: unix.POLLRDHUP}}
	err = raw.Control(func(fd uintptr) {
		polled[0].Fd = int32(fd)
		_, _ = unix.Poll(polled, 0)
	})
	return err != nil || polled[0].Revents != 0
}
