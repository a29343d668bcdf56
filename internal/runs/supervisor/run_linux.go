package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"bytes"
	"encoding/json"

	"slices"

	"github.com/cordon-run/cordon/internal/actions/egress"
	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/notify"
	"github.com/cordon-run/cordon/internal/runs/projectdir"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/sandbox/stdio"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/secrets/secret"
	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/live"
	"github.com/cordon-run/cordon/internal/stage/product"
	"github.com/cordon-run/cordon/internal/store"
)

// The exit statuses that are Cordon's own.
const (
	ExitNotApplied    = 123
	ExitTimeLimit     = 124
	ExitFailure       = 125
	ExitNotExecutable = 126
	ExitNotFound      = 127
	exitKilled        = 137
)

// A Request is a command to run.
type Request struct {
	Place    statedir.Place
	Contract *contract.Contract
	Named    bool // the person named the contract, and did not leave it to be found
	Command  []string
	Labels   map[string]string
	Continue string // a run whose changes to start from
	From     string // a run, or RUN@CHECKPOINT, of whose changes to start from a copy
	Copy     bool   // copy large folders too
	Review   bool   // list its changes in the Result
	Silent   bool   // give it no standard streams
	// Starting, if set, is called while the sandbox is being built, on another goroutine.
	Starting  func()
	WithTools bool // the caller will serve the contract's tools inside; see Run.Tools
	// Line makes a line for the terminal of what the person should hear during the run. Nil: nothing is said.
	Line func(text string) string

	// What a catalog adds.
	Analyzed                 bool
	Salt                     string // of the command's digest, if an inference has used one
	ID, Class, CatalogDigest string
	Program                  *reach.Program // the very bytes to run
	Admission                *proof.Event   // put on record before the workload starts
}

// A Result is how a run ended.
type Result struct {
	Run       store.Run
	Review    *changes.Review // if it was asked for, and could be made
	Exceeded  sandbox.Limit
	Limit     string         // Exceeded, in words
	Protected []stage.Change // what a live run made or changed that an apply would have held
	Revoked   bool
	NotRun    *sandbox.ExecError
	Refusals  []gate.Refused
	Omitted   int    // refusals beyond those
	DiskFull  bool   // the state folder's disk filled up
	Foreign   string // after a failure, a file that an overlay cannot write
}

// A Run is a run while its supervisor lives.
type Run struct {
	Request
	State *statedir.Dir
	Box   *sandbox.Sandbox
	Row   store.Run

	SecretSet *secret.Set
	seed      standin.Key      // of the secrets' placeholders
	inherited *redact.Redactor // the values that earlier rounds of a continued stage held
	claim     statedir.Claim
	Project   *projectdir.Project
	caches    *projectdir.SharedCaches
	Staged    *stage.Stage
	resumed   bool
	forked    map[string]any // what it began from, for the log
	recorded  int            // the number of the last checkpoint that is on record
	Layout    *layout.Layout
	Relay     *stdio.Relay
	report    *sandbox.Report
	log       *store.Log
	RunGate   *gate.Gate
	proxy     *egress.Proxy
	authority *egress.Authority

	GuestProgram   string // this binary, if it is the workload
	SecretsFailed  bool
	Dismissed      atomic.Bool // the hand was ended because it was no longer needed
	onStop         []func()
	gateway        *toolcall.Gateway
	tools          *Tools
	stopWatching   func()
	Live           *liveServices
	watch          *live.Watch // of a live workspace
	uncopied       *live.Uncopied
	covered        map[string][]byte // by path, what is shown for the files of a live workspace that have credentials
	watched        []string          // the host's folders in which new files may need a cover
	notifier       *notify.Notifier
	widening       sync.Mutex // guards widened
	widened        *contract.Network
	noting         *time.Timer
	paused         bool
	asked, revoked atomic.Bool
}

// Execute runs a command to its end in box, a sandbox that has just been
// started, and seals the run's log. An error with no Result means that the
// command did not start.
func Execute(s *statedir.Dir, box *sandbox.Sandbox, request Request) (*Result, error) {
	x, err := Prepare(s, box, request)
	if err != nil {
		return nil, err
	}
	return x.Complete()
}

// Prepare is the first half of Execute: it does all that comes before the command. The caller then calls Complete.
func Prepare(s *statedir.Dir, box *sandbox.Sandbox, request Request) (*Run, error) {
	x := NewSession(s, box, request)
	if err := x.Begin(); err != nil {
		x.Release()
		return nil, err
	}
	return x, nil
}

// OnStop has f called once the run's processes have ended, and before its gate closes. The last one added is called first.
func (x *Run) OnStop(f func()) { x.onStop = append(x.onStop, f) }

// Complete runs the command to its end, and seals the run's log.
func (x *Run) Complete() (*Result, error) {
	defer x.Release()
	result := &Result{}
	exit, err := x.work()
	if errors.As(err, &result.NotRun) {
		exit.Code, err = ExitNotExecutable, nil
		if result.NotRun.NotFound() {
			exit.Code = ExitNotFound
		}
	} else if x.revoked.Load() {
		err = nil
	} else if err != nil {
		exit.Code = ExitFailure
	}
	return result, reach.ConcealError(x.SecretSet, errors.Join(err, x.Finish(exit, result), x.Relay.Err()))
}

func NewSession(s *statedir.Dir, box *sandbox.Sandbox, request Request) *Run {
	c := request.Contract
	x := &Run{Request: request, State: s, Box: box, Relay: stdio.New(), Row: store.Run{
		ID: cmp.Or(request.ID, store.NewRunID()), Class: request.Class, CatalogDigest: request.CatalogDigest,
		Workspace: request.Place.Workspace, Actor: layout.CurrentHost().User,
		Command: request.Command, Salt: request.Salt, Labels: request.Labels, Started: time.Now(), Tenant: store.DefaultTenant,
		ContractFile: statedir.MainFile(c), ContractName: c.Name, ContractDigest: c.Digest(), ContractText: c.Text(),
	}}
	if request.Silent {
		x.Relay = &stdio.Relay{}
	}
	return x
}

// Begin does all that comes before the workload. If it fails, that is on record.
func (x *Run) Begin() error {
	for _, step := range []func() error{
		x.openSecrets, // first, so that no failure stores a value
		x.fixTerms,
		x.findNotifier,
		x.claimRun, // before anything that gc would take for left over
		x.build,
		x.checkStandIns,
		x.noteProtections, // after build, to say what is really in force
		x.admit,
		x.noteFork,
		x.serveNetwork,
		x.obey,
		x.openTools,
		x.watchUnknowns,
		x.tellOfStandIns,
	} {
		if err := step(); err != nil {
			return reach.ConcealError(x.SecretSet, errors.Join(err, x.abandon(err)))
		}
	}
	return nil
}

func (x *Run) claimRun() (err error) {
	x.claim, err = x.State.ClaimRun(x.Row.ID)
	return err
}

func (x *Run) openLog() (err error) {
	if x.log != nil { // the sandbox is being built again, as a copy
		return nil
	} else if err := x.State.AwaitRecovery(); err != nil {
		return err
	} else if x.Starting != nil {
		x.Starting()
	}
	if x.log, err = x.State.Store.CreateRun(x.Row); err != nil {
		return err
	}
	x.concealLog()
	keeper, err := x.State.Keeper()
	if err != nil {
		return err
	}
	x.RunGate = keeper.Open(toolcall.Identity(x.Row), x.log)
	go x.State.Store.PublicKey() // the seal needs the key, and expanding it takes a millisecond
	_, err = x.RunGate.Standing()
	return err
}

func (x *Run) noteProtections() error {
	if _, err := x.claim.WriteString(x.Box.Identity()); err != nil {
		return err
	}
	all := x.protections()
	x.Row.Protections = all
	// A short run stores them with its seal, and so does not wait for this.
	x.noting = time.AfterFunc(10*time.Millisecond, func() {
		_ = x.State.Store.Lightly(func(tx *store.Tx) error { return tx.UpdateRun(x.Row.ID, func(r *store.Run) { r.Protections = all }) })
	})
	return x.log.Append(proof.Event{Kind: changes.KindProtections, Detail: map[string]any{"protections": all}})
}

func (x *Run) admit() error {
	if x.Admission == nil {
		return nil
	}
	return x.log.Commit(*x.Admission)
}

func (x *Run) protections() (all []store.Protection) {
	for _, p := range x.report.Protections {
		all = append(all, store.Protection{Name: p.Name, Mechanism: p.Mechanism, Status: string(p.Status)})
	}
	workspace := store.Protection{Name: "workspace", Mechanism: "a read-only snapshot", Status: string(sandbox.Enforced)}
	switch x.Contract.Files.Workspace {
	case contract.Staged:
		workspace.Mechanism = "staged on a snapshot, with large ignored folders by overlay"
		if why := x.Staged.WhyCopy(); why != "" {
			workspace.Mechanism = "staged by copy: " + why
		}
	case contract.Live:
		workspace.Mechanism, workspace.Status = "live: written directly, with protected paths that exist at the start read-only", string(sandbox.BestEffort)
	}
	if x.Contract.Network.Proxy != nil {
		all = append(all, store.Protection{Name: "addresses", Mechanism: "left to network.proxy, which resolves the names", Status: string(sandbox.BestEffort)})
	}
	return append(all, x.standInProtection(), workspace)
}

// work starts the workload and waits for it.
func (x *Run) work() (sandbox.Exit, error) {
	if err := changes.HandOver(x.State, x.Row); err != nil {
		return sandbox.Exit{}, err
	}
	foreground, err := x.Relay.Connect(x.Box)
	if err != nil {
		return sandbox.Exit{}, err
	}
	x.Layout.Set("PWD", x.Place.Dir)
	x.Layout.Set("CORDON_RUN", x.Row.ID)
	if err := x.Box.Exec(wire.Start{
		Path: x.Program.PathInside(), Argv: x.Command, Env: x.Layout.Env, Dir: x.Place.Dir, Foreground: foreground, TimeLimit: x.Contract.Limits.Time,
	}); err != nil {
		return sandbox.Exit{}, err
	}
	x.Relay.Forward()
	x.StartLiveServices()
	return x.Box.Wait(x.Relay.Stopped)
}

// stop takes a run's authority away: first its processes, then its connections.
func (x *Run) stop() {
	if x.noting != nil {
		x.noting.Stop()
	}
	x.Box.End()
	x.Relay.Close()
	x.stopLiveServices()
	for _, f := range slices.Backward(x.onStop) {
		f()
	}
	if x.gateway != nil { // a write that was sent is read back
		x.gateway.Close()
	}
	x.SecretSet.Close() // before the proxy, which may be carrying a login's refresh
	if x.proxy != nil {
		x.proxy.Close()
	}
	if x.RunGate != nil {
		x.RunGate.Close()
	}
	if x.stopWatching != nil { // last, as cutting a write off leaves it unknown
		x.stopWatching()
	}
}

func (x *Run) Finish(exit sandbox.Exit, result *Result) (err error) {
	x.stop()
	result.DiskFull = x.State.ReleaseReserve()
	if result.DiskFull {
		_ = x.log.Append(proof.Event{Kind: changes.KindLimit, Resource: statedir.LimitDiskFull})
	}
	if x.asked.Load() {
		_ = x.State.Withdraw(x.Row.ID) // failing that, the next command closes them
	}
	result.Revoked = x.revoked.Load()
	if result.Revoked {
		exit.Code = exitKilled
	}
	switch exit.Exceeded {
	case sandbox.Time:
		exit.Code = ExitTimeLimit
	case sandbox.Disk: // even if it got to its end between two samples
		exit.Code = exitKilled
	}
	if exit.Exceeded != "" {
		_ = x.log.Append(proof.Event{Kind: changes.KindLimit, Resource: string(exit.Exceeded)}) // a failure shows at Close
	}
	_ = x.log.Append(proof.Event{Kind: proof.KindEnd, Detail: map[string]any{"exit_code": exit.Code}})
	if x.watch != nil {
		err = x.noteProtected(result)
	}
	state, kept := store.Finished, false
	if x.Staged != nil {
		if exit.Code != 0 && result.NotRun == nil {
			result.Foreign, _ = x.Staged.ForeignGroup(50 * time.Millisecond)
		}
		defer changes.InBulk()()
		state, kept, err = x.keepChanges()
		var beside sync.WaitGroup // while the log is written and sealed
		defer beside.Wait()
		if kept && err == nil {
			if x.Review {
				beside.Go(func() {
					if review, err := diff.Write(x.Staged, diff.DiffOptions{}, nil); err == nil {
						result.Review = &review
					}
				})
			}
			err = x.recordChanges(state)
		} else if !kept {
			beside.Go(func() {
				x.Box.Close()
				_ = x.Staged.Remove() // if it fails, gc takes it
			})
		}
	}
	end := func(r *store.Run) {
		r.Protections, r.State, r.ExitCode, r.Ended = x.Row.Protections, state, &exit.Code, time.Now()
		if !kept {
			r.Stage = ""
		}
	}
	end(&x.Row)
	result.Run, result.Exceeded, result.Limit = x.Row.Masked(), exit.Exceeded, exit.Explain()
	result.Refusals, result.Omitted = x.ConcealRefusals(x.stillRefused()), x.RunGate.RefusalsOmitted()
	return errors.Join(err, x.log.Close(end))
}

// keepChanges captures what the workload left. A stage with no changes is still worth keeping for its checkpoints.
func (x *Run) keepChanges() (state store.State, kept bool, err error) {
	x.armSearch(x.Staged)
	if state, err = changes.Capture(x.Staged); err != nil {
		return state, true, fmt.Errorf("work out the changes: %w", err)
	}
	return state, state != store.Finished || x.Staged.HasHistory(), nil
}

func (x *Run) recordChanges(state store.State) error {
	err := x.noteCheckpoints("")
	if state != store.Finished {
		err = errors.Join(err, changes.RecordResult(x.State, x.Row, x.Staged, x.log))
	}
	return err
}

// abandon undoes a start that failed, and puts the attempt on record.
func (x *Run) abandon(cause error) (err error) {
	x.stop()
	x.Box.Close()
	if x.resumed {
		err = x.Staged.Capture()
	} else if x.Staged != nil {
		err = x.Staged.Remove()
	}
	code := ExitFailure
	fail := func(r *store.Run) {
		r.State, r.ExitCode, r.Ended, r.Stage, r.Continues = store.Failed, &code, time.Now(), "", ""
	}
	if x.log == nil {
		fail(&x.Row)
		log, createErr := x.State.Store.CreateRun(x.Row)
		if createErr != nil {
			return err // the cause matters more, and is probably the same
		}
		x.log = log
		x.concealLog()
	}
	return errors.Join(err, x.log.Append(proof.Event{Kind: changes.KindFailure, Message: cause.Error()}), x.log.Close(fail))
}

func (x *Run) Release() {
	x.Box.Close()
	if x.Staged != nil { // its overlays go first, as the next run may mount the same layers
		_ = x.Staged.Close()
	}
	x.Project.Close()
	x.caches.Close()
	x.claim.Release()
	if x.Staged != nil {
		changes.CollectIfDue(x.State, x.Place.Workspace)
	}
}

func (x *Run) fixTerms() (err error) {
	c := x.Contract
	if len(c.Verify) == 0 && c.Promote == nil && c.Limits.ResultSize == 0 && c.Limits.ResultEntries == 0 {
		return nil
	}
	kept := *c
	kept.Network = contract.Network{} // no verifier has any
	t := changes.Terms{Contract: &kept}
	if c.Promote != nil {
		real, _ := layout.Follow(c.Promote.To)
		t.Destination = product.Destination(real)
		if t.Current, err = t.Destination.Current(); err != nil {
			return fmt.Errorf("promote.to: %w", err)
		}
	}
	text, err := json.Marshal(t)
	if name, _ := x.SecretSet.Redactor().Find(bytes.NewReader(text)); name != "" {
		// It can be neither stored nor replaced: that would change what is enforced.
		return &statedir.InputError{Msg: "the value of the secret " + name + " is also written in the contract, which is stored for its verifiers",
			Hint: "take it out of the contract, or give the secret a value that is no ordinary word"}
	}
	x.Row.Terms = string(text)
	return err
}

// ErrTypedSecret stands where an ordinary run would swap the value for its
// placeholder: the command that runs must be the one that the analyzer judged.
var ErrTypedSecret = &statedir.InputError{
	Msg:  "the command line has a secret's value in it, which the analyzer and its preflight would see",
	Hint: "quote the variable, so that the shell inside the sandbox expands it",
}

// handCommands lets the hand itself run under a contract that lists commands.
func (x *Run) handCommands() *contract.Contract {
	if x.GuestProgram == "" || x.Contract.Commands == nil {
		return x.Contract
	}
	c := *x.Contract
	c.Commands = append(slices.Clone(c.Commands), guest.Path)
	return &c
}
