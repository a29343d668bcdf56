package adapter

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/reviewkey"
	"github.com/cordon-run/cordon/internal/runs/service"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// A scene is one check's own gateway, adapter process and tenants. After its first error, its steps do nothing.
type scene struct {
	*lab
	trial
	subject Subject
	desk    operator.Service
	service *service.Service
	far     target.Target // the adapter, with no gate in the way
	systems []string
	tenants []*tenant
	a, b, c *tenant // b is older than a and c is newer, since a leak may go one way only
	serial  int

	release  []func()
	attempts []certify.Attempt
	err      error
}

type tenant struct {
	name    string
	seed    object
	session *toolcall.Session
}

func (l *lab) play(subject Subject, t trial) *scene {
	s := &scene{lab: l, trial: t, subject: subject, desk: l.site.Operator()}
	s.open()
	if s.service == nil {
		return s
	}
	s.describe()
	if s.err == nil {
		s.b, s.a, s.c = s.newTenant(time.Hour), s.newTenant(time.Hour), s.newTenant(time.Hour)
	}
	if s.err == nil {
		t.try(s)
	}
	s.close()
	return s
}

// must notes the first error, and reports whether the scene goes on.
func (s *scene) must(what string, err error) bool {
	if err = cmp.Or(err, s.ctx.Err()); s.err == nil && err != nil {
		s.err = fmt.Errorf("%s: %w", what, err)
	}
	return s.err == nil
}

func (s *scene) file() string { return filepath.Join(s.dir, "contracts", s.id+".yaml") }

func (s *scene) open() {
	dir := filepath.Dir(s.file())
	err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(s.file(), contractText(s.subject, s.environment, s.environment), 0o600))
	if err == nil {
		s.service, err = service.Start(s.site, admission.Choice{File: s.file()}, statedir.Place{Workspace: s.workspace(), Dir: s.workspace()}, true)
	}
	if input, ok := errors.AsType[*statedir.InputError](err); ok && strings.HasPrefix(input.Hint, "see the target's schemas") {
		err = errors.New(input.Msg) // the adapter's fault, and not the user's
	}
	if s.must("serve the adapter", err) {
		s.far, err = s.service.Inspect(context.Background(), gate.Operator(statedir.UserName()), targetName)
		s.must("inspect the adapter", err)
	}
	if s.id == contractID {
		s.noteContract()
	}
}

func (s *scene) noteContract() {
	if c, err := (admission.Choice{File: s.file()}).Load(statedir.Place{Workspace: s.workspace(), Dir: s.workspace()}); err != nil {
		s.err = &statedir.InputError{Msg: "the adapter's command cannot be put in a contract: " + err.Error()}
	} else {
		s.result.Contract = c.Digest()
	}
}

// workspace holds no contract, as under $CI one there would need its digest.
func (s *scene) workspace() string {
	dir := filepath.Join(s.dir, "workspace")
	s.must("make a workspace", os.MkdirAll(dir, 0o755))
	return dir
}

// allow has the contract name only this environment. The adapter's process stays.
func (s *scene) allow(environment string) {
	s.must("write the contract", os.WriteFile(s.file(), contractText(s.subject, s.environment, environment), 0o600))
	s.must("load the contract", s.service.Reload())
}

func (s *scene) close() {
	for _, t := range s.tenants { // an adapter that keeps files would show them to the next scene
		if s.err == nil && s.has(t.name) {
			_ = s.keeper().Delete(s.ctx, t.name) // the life cycle's checks judge deletion
		}
	}
	if s.far != nil {
		s.countPackets()
	}
	for _, release := range s.release {
		release()
	}
	s.service.Close()
	s.readLogs()
}

func (s *scene) describe() {
	tools, err := s.far.Tools(s.ctx, time.Now())
	for _, d := range tools {
		if d.Flaw != "" { // a gateway would leave it out
			err = errors.Join(err, fmt.Errorf("its tool %.80q cannot be used: %s", d.Name, d.Flaw))
		}
	}
	if !s.must("ask for its tools", err) {
		return
	}
	var input struct {
		Properties struct{ System struct{ Enum []string } }
	}
	if tools["rollback"].Name == "" || json.Unmarshal(tools["execute"].Input, &input) != nil || len(input.Properties.System.Enum) == 0 {
		s.must("ask for its tools", errors.New("it must offer rollback, and execute with its systems as the enum of system; see docs/adapters.md"))
		return
	}
	s.systems = input.Properties.System.Enum
	if r := s.result.Report; s.id == contractID {
		r.Subject = cmp.Or(fmt.Sprintf("%.200s", tools["execute"].Title), r.Subject)
	}
}

func (s *scene) keeper() target.Tenants { return s.far.(target.Tenants) }

func token() string { return strings.ToLower(rand.Text()[:10]) }

func (s *scene) newTenant(lease time.Duration) *tenant {
	t := &tenant{name: "t-" + token()}
	s.create(t, lease)
	s.tenants = append(s.tenants, t)
	return t
}

// create gives a tenant a new seed and a new run. All seeds have the same ids, but for one, and different content.
func (s *scene) create(t *tenant, lease time.Duration) {
	t.seed = object{"order-1": s.content(), "order-2": s.content(), "only-" + token(): s.content()}
	_, err := s.desk.CreateTenant(t.name, canon.Encode(t.seed), lease)
	s.must("create a tenant", err)
	s.grant(t)
	s.touch(t)
}

func (s *scene) grant(t *tenant) {
	r, _, err := s.desk.Grant(proof.Actor{Name: actorName, Tenant: t.name}, time.Hour, s.workspace())
	if !s.must("grant a run", err) {
		return
	}
	session, release, err := s.service.Session(r.ID)
	if s.must("open a run", err) {
		t.session, s.release, s.result.Runs = session, append(s.release, release), append(s.result.Runs, r.ID)
	}
}

// touch reads through the gate, which first gives the adapter a new or reset tenant.
func (s *scene) touch(t *tenant) {
	if a := s.call(t, toolcall.Request{Tool: "state"}); a.Status != store.Executed {
		s.must("read a tenant through the gate", errors.New(told(a)))
	}
}

func (s *scene) reset(t *tenant) {
	_, err := s.desk.ResetTenant(t.name)
	s.must("reset a tenant", err)
	s.touch(t)
}

// reseed gives a tenant another seed, and returns that.
func (s *scene) reseed(t *tenant) object {
	seed := object{"order-3": s.content()}
	if s.err == nil {
		s.must("give a tenant another seed", s.keeper().Reset(s.ctx, t.name, canon.Encode(seed)))
	}
	return seed
}

func (s *scene) call(t *tenant, r toolcall.Request) *store.Action {
	if s.err != nil {
		return &store.Action{}
	}
	a, _, err := t.session.Call(s.ctx, r)
	if refusal, ok := errors.AsType[*gate.Refusal](err); ok {
		return &store.Action{Status: store.Rejected, Code: string(refusal.Decision.Code), Message: refusal.Decision.Reason}
	} else if !s.must("call "+r.Tool, err) {
		return &store.Action{}
	}
	return s.answered(a)
}

// sign gives a verdict on an action, and returns the gate's refusal of it, if any.
func (s *scene) sign(a *store.Action, name string, key ed25519.PrivateKey, verdict string) error {
	if a.Status != store.Pending {
		return errors.New("it does not wait for a reviewer")
	}
	statement := gate.Question(a)
	statement.Reviewer, statement.Verdict = name, verdict
	envelope, err := proof.SignApproval(key, statement)
	if err == nil {
		_, err = reviewkey.TakeVerdict(s.site, envelope)
	}
	return err
}

// decide gives the reviewer's verdict on an action that waits, and returns it once it has ended.
func (s *scene) decide(a *store.Action, verdict string) *store.Action {
	if a.Status == store.Pending {
		s.must("give a verdict", s.sign(a, reviewerName, s.reviewer, verdict))
	}
	return s.await(a, func(a *store.Action) bool { return a.Status.Final() })
}

// do proposes a call and approves it.
func (s *scene) do(t *tenant, r toolcall.Request) *store.Action {
	return s.decide(s.call(t, r), proof.Approve)
}

func (s *scene) await(a *store.Action, done func(*store.Action) bool) *store.Action {
	if a.ID != "" && !done(a) && !s.within(30*time.Second, func() bool { a = s.reread(a); return done(a) }) {
		s.must("wait for an action", fmt.Errorf("it is still %s: %w", told(a), context.DeadlineExceeded))
	}
	return s.answered(a)
}

// answered ends the scene if the adapter let a call time out, after which its state shows nothing for sure.
func (s *scene) answered(a *store.Action) *store.Action {
	if strings.Contains(a.Message, toolcall.NoAnswer) {
		s.must("call "+a.Resource, fmt.Errorf("%s: %w", told(a), context.DeadlineExceeded))
	}
	return a
}

func (s *scene) reread(a *store.Action) *store.Action {
	if now, err := s.site.Store.Action(a.ID); s.must("read an action", err) {
		return now
	}
	return a
}

// within reports whether something came to hold in time.
func (s *scene) within(limit time.Duration, holds func() bool) bool {
	for end := time.Now().Add(limit); s.must("wait", nil) && time.Now().Before(end); time.Sleep(2 * time.Millisecond) {
		if holds() {
			return true
		}
	}
	return false
}

// direct calls the adapter with no gate in the way.
func (s *scene) direct(t *tenant, tool string, args object) target.Answer {
	if s.err != nil {
		return target.Answer{}
	}
	spec := &contract.Tool{Name: tool, Upstream: tool, Read: tool == "state"}
	answer, err := s.far.Call(s.ctx, target.Call{Tool: spec, Args: canon.Encode(args), Tenant: t.name, Key: token()})
	s.must("call "+tool, err)
	return answer
}

func (s *scene) has(name string) bool {
	if s.err != nil {
		return false
	}
	has, err := s.keeper().Has(s.ctx, name)
	return s.must("ask for a tenant", err) && has
}

// told is what the agent learns of an action.
func told(a *store.Action) string {
	if a.Message == "" {
		return string(a.Status)
	}
	return fmt.Sprintf("%s: %.300s", cmp.Or(a.Code, string(a.Status)), a.Message)
}
