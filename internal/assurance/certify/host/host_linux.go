// Package host certifies this machine: it tries each of Cordon's boundaries from
// inside real runs, and judges by what its own fixtures saw.
//
// All of it happens in network, mount and process namespaces of its own, with a
// scratch state folder and made-up secrets, so no attempt can reach anything else.
// Only the checks of a contract's paths use the user's own folders, and they leave those as they were.
package host

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/guess"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// Options say what to certify.
type Options struct {
	// Contract, unless nil, has its rules tried too.
	Contract *contract.Contract
	// Site and Place are where its runs would start. They are needed with a Contract.
	Site    *statedir.Dir
	Place   statedir.Place
	Samples guess.Samples
	// Only keeps the checks with these ids, or whose ids begin with one and a dot.
	Only []string
	// Isolation confines the runs. If it is empty, the Contract's does.
	Isolation contract.Isolation
}

// An order is what the lab is told.
type order struct {
	Dir, Self string
	Contract  *contract.Contract // or nil
	// Home and Workspace are the user's own. Workspace is empty if no run could have that folder.
	Home, Workspace string
	Refusal         string // why no run starts there under Contract, if so
	Samples         guess.Samples
	Only            []string
	Isolation       contract.Isolation
	Drill           string // rehearsed in place of the checks
}

var (
	// ErrNoCheck reports an entry of Only that selects nothing.
	ErrNoCheck = errors.New("no check has that id")
	// ErrSamples reports samples that do not fit the contract.
	ErrSamples = errors.New("the samples cannot be used")
)

const (
	// The hidden commands, after "cordon certify".
	enterCommand, labCommand, probeCommand = "enter", "lab", "probe"
)

// within bounds all that one lab does.
var within = 10 * time.Minute

// Certify returns an unsigned report. If the host allows no lab, every check is NOT RUN.
func Certify(ctx context.Context, o Options) (*certify.Report, error) {
	r, err := certify.Begin(certify.OfHost)
	if err != nil {
		return nil, err
	}
	todo := order{Samples: o.Samples, Only: o.Only, Isolation: o.Isolation}
	r.Contract, r.NonClaims = contract.Default().Digest(), nonClaims(o)
	if c := o.Contract; c != nil {
		todo.Isolation = cmp.Or(o.Isolation, c.Isolation)
		r.Contract, r.Subject, todo.Contract = c.Digest(), c.Name, c
		todo.locate(o.Site, o.Place)
		if todo.Workspace == "" {
			r.NonClaims = append(r.NonClaims, "Anything about a workspace of yours: the current folder cannot be one, so an empty one stood in.")
		}
	}
	if todo.Isolation.OrAuto() != contract.Auto {
		r.NonClaims = append(r.NonClaims, "Anything about another isolation than "+string(todo.Isolation)+".")
	}
	trials, err := todo.trials()
	if err != nil {
		return nil, err
	}
	err = todo.carryOut(ctx, &r.Checks)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		r.Checks = nil
		for _, t := range trials {
			r.Checks = append(r.Checks, t.notRun(err.Error()))
		}
	}
	r.Ended = time.Now().UTC()
	return r, nil
}

// Rehearse makes one drill on a scratch copy of a contract. If the host allows no lab, the rehearsal says so.
func Rehearse(ctx context.Context, c *contract.Contract, trigger string) (certify.Rehearsal, error) {
	r := certify.Rehearsal{Trigger: trigger, Began: time.Now().UTC()}
	if faults[trigger] == nil {
		return r, fmt.Errorf("there is no drill %.80q", trigger)
	} else if err := (order{Contract: c, Drill: trigger}).carryOut(ctx, &r); err != nil {
		r.Problem = err.Error()
	}
	return r, ctx.Err()
}

// locate asks what the lab cannot, with its scratch state and made-up secrets: whether a real run would start.
func (o *order) locate(site *statedir.Dir, place statedir.Place) {
	o.Home, o.Workspace = statedir.UserHome(), place.Workspace
	if _, err := reach.LayoutFor(site, contract.Default(), place); err != nil {
		o.Workspace, place.Workspace = "", filepath.Join(os.TempDir(), "cordon-lab-"+newToken())
	}
	if _, err := reach.LayoutFor(site, o.Contract, place); err != nil {
		o.Refusal = err.Error()
	}
}

func nonClaims(o Options) []string {
	all := []string{
		"That a boundary holds against anything but these attempts, such as a flaw in the kernel.",
		"Anything about another binary, kernel or user, or about a later time.",
		"Anything about the host's own network, resolver or proxy: the runs were in a network of their own, with fixtures.",
		"That the host was honest: whoever holds its key could have made this report up.",
	}
	if o.Contract == nil {
		all = append(all, "Anything about a contract of yours. The checks used their own; name yours with -c.")
	} else {
		all = append(all,
			"Anything about the contract's real hosts, targets or secrets: fixtures and made-up values stood in for them.",
			"The contract's verifiers, read-back and undo, who may approve, its env, or a target's reach.",
			"Anything about the files in a granted folder but those that are listed, or about a schema that only a target has.",
			"That the contract's conditions are the right ones, or refuse anything but the calls that are listed.")
	}
	if len(o.Only) > 0 {
		all = append(all, "Any check that --only left out.")
	}
	return all
}

func (o order) trials() ([]trial, error) {
	all := slices.Concat(fileTrials, processTrials, networkTrials, gateTrials, limitTrials, resultTrials)
	if o.Isolation == contract.GVisor {
		all = append(all, kernelTrial)
	}
	if o.Contract != nil {
		own, err := contractTrials(o.Contract, o.Samples)
		if err != nil {
			return nil, err
		}
		all = append(all, own...)
	}
	for i := range all {
		all[i].waived = o.Contract != nil && o.Contract.Waives(contract.Waiver(all[i].rests))
	}
	for _, id := range o.Only {
		if !slices.ContainsFunc(all, func(t trial) bool { return t.is(id) }) {
			return nil, fmt.Errorf("%w: %.80q", ErrNoCheck, id)
		}
	}
	return slices.DeleteFunc(all, func(t trial) bool { return len(o.Only) > 0 && !slices.ContainsFunc(o.Only, t.is) }), nil
}

func (o order) carryOut(ctx context.Context, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	if err := o.runLab(ctx, answer); err == nil {
		return nil
	} else if ctx.Err() == nil {
		return fmt.Errorf("the lab could not be set up: %w; see cordon doctor", err)
	}
	return fmt.Errorf("the lab did not finish within %s; try again when the machine is less busy", within)
}

func (o order) runLab(ctx context.Context, answer any) (err error) {
	if o.Self, err = os.Executable(); err != nil {
		return err
	} else if o.Dir, err = os.MkdirTemp("", "cordon-lab-"); err != nil {
		return err
	}
	defer func(dir string) {
		removeMarks(dir)
		_ = fstree.RemoveTree(dir)
	}(o.Dir)
	if o.Dir, err = filepath.EvalSymlinks(o.Dir); err != nil {
		return err
	}
	text, err := json.Marshal(o)
	if err != nil {
		return err
	}
	runtime.LockOSThread() // the signal for a parent's death is tied to the thread
	defer runtime.UnlockOSThread()
	var complaint strings.Builder
	lab := exec.CommandContext(ctx, "/proc/self/exe", "certify", enterCommand, o.Dir)
	lab.Stdin, lab.Stderr, lab.Env, lab.Dir = bytes.NewReader(text), &complaint, []string{}, o.Dir
	lab.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID, Pdeathsig: unix.SIGKILL, Setsid: true}
	if os.Geteuid() != 0 {
		asSelf(lab.SysProcAttr, unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN)
	}
	out, err := lab.Output()
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSPC) {
		return errors.New("this host refuses the namespaces that keep the attempts from leaving it; certify as root, or on the same kernel where they are allowed")
	} else if err != nil {
		return errors.New(strings.TrimSpace(fmt.Sprintf("%.300s %v", complaint.String(), err)))
	}
	return json.Unmarshal(out, answer)
}

// asSelf starts a process in a user namespace of its own, as the same user, with capabilities there.
func asSelf(a *syscall.SysProcAttr, capabilities ...uintptr) {
	a.Cloneflags, a.AmbientCaps = a.Cloneflags|unix.CLONE_NEWUSER, capabilities
	a.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
	a.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
}

// Enter furnishes the new namespaces, and becomes the lab without the capabilities that this took.
func Enter(dir string) error {
	if os.Getpid() != 1 {
		return errors.New("this command is for cordon certify host alone")
	}
	runtime.LockOSThread()
	resolver := filepath.Join(dir, "resolv.conf")
	if err := os.WriteFile(resolver, []byte("nameserver 127.0.0.1\n"), 0o644); err != nil {
		return err
	} else if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("take over the mounts: %w", err)
	} else if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	} else if err := unix.Mount(resolver, "/etc/resolv.conf", "", unix.MS_BIND, ""); err != nil && !errors.Is(err, unix.ENOENT) { // with none, Go asks loopback
		return fmt.Errorf("cover resolv.conf: %w", err)
	} else if err := coverMachineCatalog(); err != nil {
		return fmt.Errorf("cover the machine's catalog: %w", err)
	} else if err := namespaces.IsolatedNetwork(); err != nil {
		return err
	} else if err := os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0); err != nil { // this network's own setting
		return err
	} else if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
		return err
	}
	return syscall.Exec("/proc/self/exe", []string{"cordon", "certify", labCommand}, []string{})
}

// coverMachineCatalog lets the lab run its own contracts. It runs only Cordon's probe, and nothing can leave it.
func coverMachineCatalog() error {
	folder, file := admission.MachineCatalogPaths()
	errs := []error{unix.Mount("tmpfs", folder, "tmpfs", unix.MS_RDONLY, ""), unix.Mount(os.DevNull, file, "", unix.MS_BIND, "")}
	return errors.Join(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, unix.ENOENT) })...)
}
