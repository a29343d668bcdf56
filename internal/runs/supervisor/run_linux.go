package supervisor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cordon-run/cordon/internal/actions/egress"
	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/notify"
	"github.com/cordon-run/cordon/internal/runs/pinned"
	"github.com/cordon-run/cordon/internal/runs/projectdir"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/runsecrets"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/sandbox/stdio"
	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/secrets/secret"
	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/hold"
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

// A Purpose says what a sandbox is for, and so which steps its run takes.
type Purpose uint8

// The purposes.
const (
	ForCommand Purpose = iota // a person's command, with their streams
	ForGuest                  // a disposable sandbox, whose main process is package guest
	forTarget                 // a target's command
	forJob                    // a verifier or an analyzer, with no record and no network
	forDoctor                 // a trial of the host, likewise
)

// A Request is a command to run.
type Request struct {
	Purpose  Purpose
	Backends Backends
	Place    statedir.Place
	Contract *contract.Contract
	Named    bool // the person named the contract, and did not leave it to be found
	Command  []string
	Labels   map[string]string
	Continue string // a run whose changes to start from
	From     string // a run, or RUN@CHECKPOINT, of whose changes to start from a copy
	Copy     bool   // copy large folders too
	Review   bool   // list its changes in the Result
	Quiet    bool   // say nothing of what is refused
	Silent   bool   // give it no standard streams
	// Starting, if set, is called while the sandbox is being built, on another goroutine.
	Starting  func()
	WithTools bool // the caller will serve the contract's tools inside; see Run.Tools
	// Line makes a line for the terminal of what the person should hear during the run. Nil: nothing is said.
	Line func(text string) string

	// For a guest that an agent asked for: the agent's run, and who that is.
	Parent string
	Actor  proof.Actor
	// For any guest.
	Disk   Disk
	Filter *contract.Filter

	target *targetRequest
	job    *Job

	// What a catalog adds.
	Analyzed                 bool
	Salt                     string // of the command's digest, if an inference has used one
	ID, Class, CatalogDigest string
	Program                  *pinned.Program // the very bytes to run
	Admission                *proof.Event    // put on record before the workload starts
}

// A Result is how a run ended.
type Result struct {
	Run       store.Run
	Review    *changes.Review // if it was asked for, and could be made
	Exit      sandbox.Exit    // as the back end saw it; Run has the status that is on record
	Stopped   bool            // a guest was stopped by a signal, and so was killed
	Protected []stage.Change  // what a live run made or changed that an apply would have held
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
	state *statedir.Dir
	row   store.Run

	box    sandbox.Instance
	report *sandbox.Report
	layout *layout.Layout
	relay  *stdio.Relay
	system system

	fellBack *sandbox.HostError // why isolation: auto took the weaker kind

	claim   statedir.Claim    // tells other processes that the run is alive
	scratch *statedir.Scratch // the home of a run that keeps none
	project *projectdir.Project
	caches  *projectdir.SharedCaches

	secrets   *secret.Set
	seed      standin.Key      // of the secrets' placeholders
	inherited *redact.Redactor // the values that earlier rounds of a continued stage held

	staging  sync.Mutex // held while the stage is in use during the run
	staged   *stage.Stage
	resumed  bool           // the stage is an earlier run's
	forked   map[string]any // what it began from, for the log
	recorded int            // the number of the last checkpoint that is on record

	watch    *live.Watch // of a live workspace
	uncopied *live.Uncopied
	covered  map[string][]byte // by path, what is shown for the files with credentials that the run sees directly
	watched  []string          // the host's folders in which new files may need a cover

	log       *store.Log
	noting    *time.Timer // stores the protections
	gate      *gate.Gate
	proxy     *egress.Proxy
	authority *egress.Authority
	gateway   *toolcall.Gateway
	tools     *Tools
	notifier  *notify.Notifier
	widening  sync.Mutex // guards widened and published
	widened   *contract.Network
	published []store.Published
	commands  *store.CommandRecorder // nil if there is no such record
	observing sync.WaitGroup         // until the last command is in the log

	services     sync.WaitGroup // those that serve the run while its workload lives
	endServices  context.CancelFunc
	stopWatching func()
	onStop       []func()

	paused, asked, revoked, dismissed atomic.Bool
	endedBy                           atomic.Int32 // the signal that ended it during a pause
}

// A SecretError is a run's failure to get its secrets.
type SecretError struct{ error }

// Unwrap gives the cause.
func (e SecretError) Unwrap() error { return e.error }

// Prepare does all that comes before the command. The caller then calls Complete. If it fails, that is on record.
func Prepare(s *statedir.Dir, request Request) (*Run, error) {
	x := newRun(s, request)
	return x.prepare(x.steps())
}

func (x *Run) prepare(steps []func() error) (*Run, error) {
	for _, step := range steps {
		if err := step(); err != nil {
			defer x.release()
			_, ofSecrets := errors.AsType[SecretError](err)
			err = runsecrets.ConcealError(x.secrets, errors.Join(err, x.abandon(err)))
			if ofSecrets { // concealing may have left only the text
				err = SecretError{err}
			}
			return nil, err
		}
	}
	return x, nil
}

func newRun(s *statedir.Dir, request Request) *Run {
	c := request.Contract
	x := &Run{Request: request, state: s, relay: &stdio.Relay{}, row: store.Run{
		ID: cmp.Or(request.ID, store.NewRunID()), Class: request.Class, CatalogDigest: request.CatalogDigest,
		Workspace: request.Place.Workspace, Actor: layout.CurrentHost().User, Parent: request.Parent,
		Command: request.Command, Salt: request.Salt, Labels: request.Labels, Started: time.Now(), Tenant: store.DefaultTenant,
	}}
	x.newSandbox()
	if x.onRecord() {
		x.row.ContractFile, x.row.ContractName, x.row.ContractDigest, x.row.ContractText = statedir.MainFile(c), c.Name, c.Digest(), c.Text()
	}
	switch t := x.target; {
	case x.Purpose == ForCommand && !x.Silent:
		x.relay = stdio.New()
	case x.Purpose == forTarget:
		x.row.Kind, x.row.Tenant, x.row.ContractFile = store.Server, cmp.Or(t.owner.Tenant, reach.ServerTenant), t.contractFile
	case x.Parent != "":
		x.row.Actor, x.row.Tenant, x.row.Attrs = x.Actor.Name, x.Actor.Tenant, x.Actor.Attrs
	}
	return x
}

// onRecord reports whether the run has a row in the store, a log and a gate.
func (x *Run) onRecord() bool { return x.Purpose != forJob && x.Purpose != forDoctor }

func (x *Run) steps() []func() error {
	openImage := func() error { return x.system.open(x) }
	if !x.onRecord() {
		return []func() error{x.openSecrets, openImage, x.claimRun, x.openHome, x.build, x.closeNetwork}
	}
	return []func() error{
		x.openSecrets, // first, so that no failure stores a value
		openImage,     // before the terms, which have its digest
		x.recordTerms,
		x.findNotifier,
		x.claimRun, // before anything that gc would take for left over
		x.openHome,
		x.build,
		x.tellOfIsolation,
		x.markMoved,
		x.checkStandIns,
		x.noteProtections, // after build, to say what is really in force
		x.admit,
		x.noteFork,
		x.serveNetwork,
		x.followPauses,
		x.openTools,
		x.watchUnknowns,
		x.tellOfStandIns,
	}
}

// Complete runs the command to its end, seals the run's log, and releases all that the run held.
func (x *Run) Complete() (*Result, error) {
	defer x.release()
	result := &Result{}
	err := x.start()
	if err == nil {
		result.Exit, err = x.box.Main().Wait(func(by syscall.Signal) {
			if x.Purpose == ForGuest { // nothing would resume it
				result.Stopped = true
				x.Kill()
			}
			x.relay.Stopped(by)
		})
	}
	exit := result.Exit
	switch {
	case errors.As(err, &result.NotRun):
		exit.Code, err = ExitNotExecutable, nil
		if result.NotRun.NotFound() {
			exit.Code = ExitNotFound
		}
	case x.revoked.Load():
		err = nil
	case x.endedBy.Load() != 0:
		exit.Code, err = 128+int(x.endedBy.Load()), nil
	case err != nil:
		exit.Code = ExitFailure
	case x.dismissed.Load():
		exit.Code = 0
	}
	// A run that was cut off may have been in the middle of an installation.
	x.system.keep = x.Purpose == ForCommand && err == nil && exit.Exceeded == "" && !x.revoked.Load() && x.endedBy.Load() == 0
	x.stop()
	if x.onRecord() {
		err = errors.Join(err, x.finish(exit, result), x.relay.Err())
	}
	return result, runsecrets.ConcealError(x.secrets, err)
}

// RunID returns the run's id.
func (x *Run) RunID() string { return x.row.ID }

// Gate returns the gate that the run's actions pass.
func (x *Run) Gate() *gate.Gate { return x.gate }

// Conceal takes the values of the run's secrets out of a text.
func (x *Run) Conceal(text string) string { return x.secrets.Conceal(text) }

// Pipes hands over a guest's standard input and output. The caller closes them.
func (x *Run) Pipes() sandbox.Files { return x.box.Main().Files() }

// OnStop has f called once the run's processes have ended, and before its gate closes. The last one added is called first.
func (x *Run) OnStop(f func()) { x.onStop = append(x.onStop, f) }

// Kill ends the run's processes, so that Complete returns.
func (x *Run) Kill() { x.box.Kill() }

// Dismiss is Kill for a run that is no longer needed, and so is recorded as a success.
func (x *Run) Dismiss() {
	x.dismissed.Store(true)
	x.Kill()
}

func (x *Run) claimRun() (err error) {
	x.claim, err = x.state.ClaimRun(x.row.ID)
	return err
}

func (x *Run) openLog() (err error) {
	if x.log != nil || !x.onRecord() { // it has one if the sandbox is being built again
		return nil
	} else if err := x.state.AwaitRecovery(); err != nil {
		return err
	} else if x.Starting != nil {
		x.Starting()
	}
	if x.log, err = x.state.Store.CreateRun(x.row); err != nil {
		return err
	}
	x.concealLog()
	gates, err := x.state.Gates()
	if err != nil {
		return err
	}
	x.gate = gates.Open(toolcall.Identity(x.row), x.log)
	go x.state.Store.PublicKey() // the seal needs the key, and expanding it takes a millisecond
	_, err = x.gate.Standing()
	return err
}

func (x *Run) noteProtections() error {
	if _, err := x.claim.WriteString(x.box.Identity()); err != nil {
		return err
	}
	all := x.protections()
	x.row.Protections = all
	// A short run stores them with its seal, and so does not wait for this.
	x.noting = time.AfterFunc(10*time.Millisecond, func() {
		_ = x.state.Store.UpdateNoSync(func(tx *store.Tx) error { return tx.UpdateRun(x.row.ID, func(r *store.Run) { r.Protections = all }) })
	})
	return x.log.Append(proof.Event{Kind: proof.KindProtections, Detail: map[string]any{"protections": all}})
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
	switch mode := x.Contract.Files.Workspace; {
	case x.Disk.Bare:
		workspace.Mechanism = "none of the host's"
	case mode == contract.Staged:
		workspace.Mechanism = "staged on a snapshot, with large ignored folders by overlay"
		if why := x.staged.Rec.WhyCopy; why != "" {
			workspace.Mechanism = "staged by copy: " + why
		}
	case mode == contract.Live:
		workspace.Mechanism, workspace.Status = "live: written directly, with protected paths that exist at the start read-only", string(sandbox.BestEffort)
	}
	if x.Contract.Network.Proxy != nil {
		all = append(all, store.Protection{Name: "addresses", Mechanism: "left to network.proxy, which resolves the names", Status: string(sandbox.BestEffort)})
	}
	all = append(all, x.system.protections(x.Contract)...)
	return append(all, x.standInProtection(), workspace)
}

// start starts the main process.
func (x *Run) start() (err error) {
	main := x.box.Main()
	command := sandbox.Command{Path: x.Program.PathInside(), Argv: x.Command, Dir: x.Place.Dir}
	if err := changes.HandOver(x.state, x.row); err != nil {
		return err
	}
	switch x.Purpose {
	case ForCommand:
		if command.Foreground, err = x.relay.Connect(main); err != nil {
			return err
		}
	case ForGuest:
		command.Path = guest.Path
		if x.box.Network().Exchange != nil {
			if err := x.Disk.tellPlaces(x.layout); err != nil {
				return err
			}
		}
	case forTarget:
		command.Dir = x.targetDir()
	}
	x.layout.Set("PWD", command.Dir)
	attended := x.Purpose == ForCommand || x.Purpose == ForGuest
	if attended {
		x.layout.Set("CORDON_RUN", x.row.ID)
	} else if x.Purpose == forTarget && x.target.owner.Tenant != "" {
		x.layout.Set("CORDON_TENANT", x.target.owner.Tenant)
	}
	command.Env = x.layout.Env
	recordCommands(x)
	if err := main.Start(command); err != nil {
		return err
	}
	if x.Purpose == ForCommand {
		x.relay.Forward(x.endIfPaused)
	}
	if attended {
		x.startServices()
	}
	return nil
}

// stop takes a run's authority away: first its processes, then its connections.
func (x *Run) stop() {
	if x.noting != nil {
		x.noting.Stop()
	}
	x.box.End()
	x.relay.Close()
	x.stopServices()
	x.observing.Wait()
	for _, f := range slices.Backward(x.onStop) {
		f()
	}
	if x.gateway != nil { // a write that was sent is read back
		x.gateway.Close()
	}
	x.secrets.Close() // before the proxy, which may be carrying a login's refresh
	if x.proxy != nil {
		x.proxy.Close()
	}
	if x.gate != nil {
		x.gate.Close()
	}
	if x.stopWatching != nil { // last, as cutting a write off leaves it unknown
		x.stopWatching()
	}
}

// finish keeps what a stopped run left, and seals its log.
func (x *Run) finish(exit sandbox.Exit, result *Result) (err error) {
	result.DiskFull = x.state.ReleaseReserve()
	if result.DiskFull {
		_ = x.log.Append(proof.Event{Kind: proof.KindLimit, Resource: statedir.LimitDiskFull})
	}
	if x.asked.Load() {
		_ = x.state.Withdraw(x.row.ID) // failing that, the next command closes them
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
		_ = x.log.Append(proof.Event{Kind: proof.KindLimit, Resource: string(exit.Exceeded)}) // a failure shows at Close
	}
	_ = x.log.Append(proof.Event{Kind: proof.KindEnd, Detail: map[string]any{"exit_code": exit.Code}})
	if x.watch != nil {
		err = x.noteProtected(result)
	}
	state, kept := store.Finished, false
	if x.staged != nil {
		if exit.Code != 0 && result.NotRun == nil {
			result.Foreign, _ = x.staged.ForeignGroup(50 * time.Millisecond)
		}
		defer changes.InBulk()()
		state, kept, err = x.keepChanges()
		var beside sync.WaitGroup // while the log is written and sealed
		defer beside.Wait()
		if kept && err == nil {
			if x.Review {
				beside.Go(func() {
					if review, err := diff.Write(x.staged, diff.DiffOptions{}, nil); err == nil {
						result.Review = &review
					}
				})
			}
			err = x.recordChanges(state)
		} else if !kept {
			beside.Go(func() {
				x.box.Close()
				_ = x.staged.Remove() // if it fails, gc takes it
			})
		}
	}
	end := func(r *store.Run) {
		r.Protections, r.State, r.ExitCode, r.Ended = x.row.Protections, state, &exit.Code, time.Now()
		if !kept {
			r.Stage = ""
		}
	}
	end(&x.row)
	result.Run = x.row.Masked()
	result.Refusals, result.Omitted = x.refusals(), x.gate.RefusalsOmitted()
	return errors.Join(err, x.log.Close(end))
}

// keepChanges captures what the workload left. A stage with no changes is still worth keeping for its checkpoints.
func (x *Run) keepChanges() (state store.State, kept bool, err error) {
	x.armSearch(x.staged)
	if state, err = changes.Capture(x.staged); err != nil {
		return state, true, fmt.Errorf("work out the changes: %w", err)
	}
	return state, state != store.Finished || hold.HadWork(x.staged), nil
}

func (x *Run) recordChanges(state store.State) error {
	err := x.noteCheckpoints("")
	if state != store.Finished {
		err = errors.Join(err, changes.RecordResult(x.state, x.row, x.staged, x.log))
	}
	return err
}

// abandon undoes a start that failed, and puts the attempt on record.
func (x *Run) abandon(cause error) (err error) {
	x.stop()
	x.box.Close()
	if !x.onRecord() {
		return nil
	}
	if x.resumed {
		err = x.staged.Capture()
	} else if x.staged != nil {
		err = x.staged.Remove()
	}
	code := ExitFailure
	fail := func(r *store.Run) {
		r.State, r.ExitCode, r.Ended, r.Stage, r.Continues = store.Failed, &code, time.Now(), "", ""
	}
	if x.log == nil {
		fail(&x.row)
		log, createErr := x.state.Store.CreateRun(x.row)
		if createErr != nil {
			return err // the cause matters more, and is probably the same
		}
		x.log = log
		x.concealLog()
	}
	return errors.Join(err, x.log.Append(proof.Event{Kind: proof.KindFailure, Message: cause.Error()}), x.log.Close(fail))
}

func (x *Run) release() {
	x.box.Close()
	if x.staged != nil && !x.onRecord() {
		_, _ = x.staged.Remove(), stage.Forget(x.state.Home, x.Place.Workspace)
		x.staged = nil
	}
	if x.staged != nil { // its overlays go first, as the next run may mount the same layers
		_ = x.staged.Close()
	}
	x.system.close(x)
	x.project.Close()
	x.caches.Close()
	x.scratch.Remove()
	x.claim.Release()
	if x.staged != nil {
		changes.CollectIfDue(x.state, x.Place.Workspace)
	}
}

func (x *Run) recordTerms() (err error) {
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
	if name, _ := x.secrets.Redactor().Find(bytes.NewReader(text)); name != "" {
		// It can be neither stored nor replaced: that would change what is enforced.
		return &statedir.InputError{Msg: "the value of the secret " + name + " is also written in the contract, which is stored for its verifiers",
			Hint: "take it out of the contract, or give the secret a value that is no ordinary word"}
	}
	x.row.Terms = string(text)
	return err
}

// ErrTypedSecret stands where an ordinary run would swap the value for its
// placeholder: the command that runs must be the one that the analyzer judged.
var ErrTypedSecret = &statedir.InputError{
	Msg:  "the command line has a secret's value in it, which the analyzer and its preflight would see",
	Hint: "quote the variable, so that the shell inside the sandbox expands it",
}
