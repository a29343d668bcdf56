package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/projectdir"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/live"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// newSandbox is the one place that creates a sandbox.
func (x *Run) newSandbox() {
	backend := x.Backends.For(x.Contract.Isolation)
	if rooted, ok := backend.(sandbox.RootBackend); ok && x.Contract.User == contract.Root {
		x.box = rooted.NewAsRoot()
	} else {
		x.box, x.fellBack = newOrFallback(backend, x.Contract)
	}
}

func (x *Run) openHome() (err error) {
	switch x.Purpose {
	case ForCommand:
		if x.project, err = projectdir.OpenHome(x.state, x.Place.Workspace, x.Contract); err != nil {
			return fmt.Errorf("open the private home: %w", err)
		}
	case forTarget:
		x.project, err = projectdir.OpenTargetHome(x.state, x.target.Target, x.target.owner)
	case ForGuest:
		x.project, err = &projectdir.Project{Path: x.Disk.Dir}, os.MkdirAll(x.Disk.Dir, 0o700)
	default: // a home and caches that no other run has had, or will
		if x.scratch, err = x.state.NewScratch(); err == nil {
			x.project = &projectdir.Project{Path: x.scratch.Dir}
		}
	}
	return err
}

// build makes the sandbox. Only the kernel can say whether an overlay will serve for
// large folders, so if it refuses one, build starts again and copies those too.
func (x *Run) build() error {
	err := x.buildWith(x.canOverlay)
	refused, ok := errors.AsType[*sandbox.Failure](err)
	if !ok || refused.Step != sandbox.StepOverlay || x.resumed || x.staged == nil && x.Purpose != forJob {
		return err
	}
	x.box.Close()
	x.newSandbox()
	if x.staged != nil {
		if err := x.staged.Remove(); err != nil {
			return err
		}
		x.staged = nil
	}
	return x.buildWith(func(string) (bool, string) { return false, refused.Text })
}

func (x *Run) canOverlay(dir string) (bool, string) {
	err := errors.Join(x.box.CanOverlay(dir), x.box.CanOverlay(x.state.Home))
	if refused, ok := errors.AsType[*sandbox.Failure](err); ok {
		return false, refused.Text
	} else if err != nil {
		return false, "root has no idmapped mounts on this file system"
	}
	return true, ""
}

func (x *Run) buildWith(canOverlay func(string) (bool, string)) (err error) {
	plan := x.planLayout
	if x.Purpose == forJob {
		plan = x.planJobLayout
	}
	if err := plan(canOverlay); err != nil {
		return err
	} else if err := x.system.show(x); err != nil {
		return err
	}
	// While init builds the root, this process has time to spare.
	x.project.Sweep()
	opened := make(chan error, 1)
	go func() { opened <- x.openLog() }()
	x.report, err = x.box.Build(x.spec())
	return cmp.Or(<-opened, err)
}

func (x *Run) spec() sandbox.Spec {
	spec := x.layout.Spec(x.Contract)
	spec.Streams = [3]sandbox.Stream{sandbox.Pipe, sandbox.Pipe, sandbox.Pipe}
	switch x.Purpose {
	case ForGuest:
		spec.Streams[2], spec.Limits.Kept, spec.OneOfMany = sandbox.Null, x.Disk.Dir, true
		if spec.Commands != nil {
			spec.Commands = append(slices.Clone(spec.Commands), guest.Path)
		}
	case forTarget: // it serves for as long as its gateway does
		spec.Limits.Time = 0
	case forJob:
		spec.Strict, spec.Limits.Time = x.job.Strict, cmp.Or(x.job.Time, defaultJobTime)
	default:
		spec.Streams, spec.Observe = x.relay.Streams, x.Purpose == ForCommand && unrecorded == ""
	}
	return spec
}

// planLayout works out all that the run is shown.
func (x *Run) planLayout(canOverlay func(string) (bool, string)) (err error) {
	if x.layout, err = reach.LayoutWithSecrets(x.state, x.Contract, x.Place, x.secrets); err != nil {
		return err
	}
	if x.caches == nil {
		x.caches = projectdir.ShareCaches(x.state, x.layout, x.Place)
	}
	options := reach.StageOptions(x.Contract, x.Place)
	options.Copy, options.CanOverlay, options.Secrets = x.Copy, canOverlay, x.stagedSources()
	options.Progress, options.Held, options.Seed = x.state.Progress, x.heldValues(), x.seed
	git, err := x.showWorkspace(options)
	if err != nil {
		return err
	}
	if x.staged != nil {
		x.row.BaseCommit = x.staged.BaseCommit()
	} else {
		x.row.BaseCommit = stage.Head(git)
	}
	x.Program.Show(x.layout)
	if x.Purpose == ForGuest {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		x.layout.Add(sandbox.Mount{Source: self, Target: guest.Path}, "the sandbox tools")
	}
	if git.Refused != "" {
		x.state.Notify("git will not work inside: " + git.Refused)
	}
	for _, dir := range git.Alternates {
		x.layout.ShowReadOnly(dir, "where the workspace's git borrows objects")
	}
	if x.Purpose == ForCommand {
		x.layout.AddToolSettings()
	}
	x.layout.Alone = x.project.Alone()
	if err := x.layout.AddHome(x.project.HomePath(), git.GitDir); err != nil {
		return err
	}
	for _, text := range append(x.project.News(x.layout.Withheld), x.project.GapsToTell(x.layout.Gaps)...) {
		x.state.Notify(text)
	}
	for _, text := range x.layout.HomeNews {
		x.state.Notify(text)
	}
	if err := x.caches.Show(x.layout, x.project.Layer); err != nil {
		return fmt.Errorf("prepare the package caches: %w", err)
	}
	if err := x.prepareInspection(); err != nil {
		return err
	}
	if x.Purpose == ForGuest {
		if err := x.Disk.show(x.layout, x.Contract); err != nil {
			return err
		}
	}
	x.planCovers()
	return nil
}

// showWorkspace adds the workspace, and the git folders that it has elsewhere.
func (x *Run) showWorkspace(options stage.Options) (workspace.GitLayout, error) {
	mode := x.Contract.Files.Workspace
	if x.Purpose == forTarget {
		return workspace.GitLayout{}, x.showEmpty(reach.ServerWorkspace)
	} else if x.Disk.Bare {
		return workspace.GitLayout{}, nil
	}
	if mode != contract.Staged && (x.Continue != "" || x.From != "" || x.Copy) {
		return workspace.GitLayout{}, &statedir.InputError{Msg: "--continue, --from and --copy need a staged workspace, and the contract makes it " + string(mode)}
	}
	if mode != contract.Live {
		if err := x.openStage(options); err != nil {
			return workspace.GitLayout{}, err
		}
		return x.staged.Git(), errors.Join(x.showStage(), x.coverCredentials(options, x.staged.Git()))
	}
	git, err := workspace.FindGit(x.Place.Workspace)
	if err != nil {
		return git, err
	}
	if err := errors.Join(x.protectLive(options, git), x.coverCredentials(options, git)); err != nil {
		return git, err
	}
	for _, dir := range append([]string{x.Place.Workspace}, git.Dirs...) {
		if err := x.layout.AddWorkspace(dir, sandbox.Mount{Source: dir, Access: sandbox.Writable, Seal: true, Sockets: true}); err != nil {
			return git, err
		}
	}
	return git, nil
}

func (x *Run) showEmpty(at string) error {
	empty := filepath.Join(x.project.Path, "empty")
	if err := os.MkdirAll(empty, 0o755); err != nil {
		return err
	}
	return x.layout.AddWorkspace(at, sandbox.Mount{Source: empty, Access: sandbox.ReadOnly, Ours: true})
}

// protectLive makes read-only what an apply would have held.
func (x *Run) protectLive(options stage.Options, git workspace.GitLayout) error {
	protect := func(base, glob string) {
		x.layout.Root.Masks = append(x.layout.Root.Masks, sandbox.Mask{Base: base, Glob: glob, Readable: true})
	}
	rules, err := reach.HeldRules(options)
	if err != nil {
		return err
	}
	top, err := os.Open(options.Workspace)
	if err != nil {
		return err
	}
	defer top.Close()
	names, err := top.Readdirnames(-1)
	if err == nil {
		x.watch, err = live.NewWatch(options.Workspace, rules)
	}
	if err != nil {
		return fmt.Errorf("find the protected paths: %w", err)
	}
	const most = 500 // each is a mount
	found := slices.DeleteFunc(slices.Clone(x.watch.Guarded), func(path string) bool { return path == ".git" || strings.HasPrefix(path, ".git/") })
	if len(found) > most {
		x.state.Notify(fmt.Sprintf("the workspace has %d protected paths, and only %d are made read-only; changes to the others are reported at the end", len(found), most))
		found = found[:most]
	}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(append(rules.AtTop(names), found...)))) {
		protect(options.Workspace, layout.Literal(path))
	}
	for _, glob := range options.Protect {
		protect(options.Workspace, glob)
	}
	for _, path := range options.Hold {
		protect(filepath.Dir(path), layout.Literal(filepath.Base(path)))
	}
	if git.GitDir == filepath.Join(options.Workspace, ".git") { // a mount point cannot be swapped for another folder
		x.layout.Add(sandbox.Mount{Source: git.GitDir, Target: git.GitDir, Access: sandbox.Writable, Owned: true}, "the workspace")
	} else {
		protect(options.Workspace, ".git")
	}
	for _, dir := range append([]string{git.GitDir}, git.Dirs...) {
		if dir != "" {
			protect(dir, "{config,config.worktree,commondir,gitdir,hooks,info,objects/info}")
		}
	}
	return err
}
