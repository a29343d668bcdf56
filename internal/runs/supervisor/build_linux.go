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
	"github.com/cordon-run/cordon/internal/sandbox/wire"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/live"
	"github.com/cordon-run/cordon/internal/stage/workspace"
	"github.com/cordon-run/cordon/internal/store"
)

// build makes the sandbox. Only the kernel can say whether an overlay will serve for
// large folders, so if it refuses one, build starts again and copies those too.
func (x *Run) build() (err error) {
	if x.Project == nil {
		x.Project, err = projectdir.OpenHome(x.State, x.Place.Workspace, x.Contract)
	}
	if err != nil {
		return fmt.Errorf("open the private home: %w", err)
	}
	err = x.buildWith(x.canOverlay)
	var refused *wire.Failure
	if !errors.As(err, &refused) || refused.Step != wire.StepOverlay || x.resumed || x.Staged == nil {
		return err
	}
	x.Box.Close()
	x.Box = sandbox.Start()
	if err := x.Staged.Remove(); err != nil {
		return err
	}
	x.Staged = nil
	return x.buildWith(func(string) (bool, string) { return false, refused.Text })
}

func (x *Run) canOverlay(dir string) (bool, string) {
	if err := errors.Join(x.Box.CanShift(dir), x.Box.CanShift(x.State.Home)); err != nil {
		return false, "root has no idmapped mounts on this file system"
	}
	return true, ""
}

func (x *Run) buildWith(canOverlay func(string) (bool, string)) (err error) {
	if x.Layout, err = reach.LayoutWithSecrets(x.State, x.Contract, x.Place, x.SecretSet); err != nil {
		return err
	}
	if x.caches == nil {
		x.caches = projectdir.ShareCaches(x.State, x.Layout, x.Place)
	}
	options := reach.StageOptions(x.Contract, x.Place)
	options.Copy, options.CanOverlay, options.Secrets = x.Copy, canOverlay, x.stagedSources()
	options.Progress, options.Held, options.Seed = x.State.Progress, x.heldValues(), x.seed
	git, err := x.showWorkspace(options)
	if err != nil {
		return err
	}
	if x.Staged != nil {
		x.Row.BaseCommit = x.Staged.BaseCommit()
	} else {
		x.Row.BaseCommit = stage.Head(git)
	}
	x.Program.Show(x.Layout)
	if x.GuestProgram != "" {
		x.Layout.Add(wire.Mount{Source: x.GuestProgram, Target: guest.Path}, "the sandbox tools")
	}
	if git.Refused != "" {
		x.State.Notify("git will not work inside: " + git.Refused)
	}
	for _, dir := range git.Alternates {
		x.Layout.ShowReadOnly(dir, "where the workspace's git borrows objects")
	}
	if err := x.Layout.AddHome(x.Project.HomePath(), git.GitDir); err != nil {
		return err
	}
	for _, text := range x.Project.News(x.Layout.Withheld) {
		x.State.Notify(text)
	}
	if err := x.caches.Show(x.Layout, x.Project.Layer); err != nil {
		return fmt.Errorf("prepare the package caches: %w", err)
	}
	if err := x.prepareInspection(); err != nil {
		return err
	}
	x.planCovers()
	// While init builds the root, this process has time to spare.
	x.Project.Sweep()
	opened := make(chan error, 1)
	go func() { opened <- x.openLog() }()
	x.report, err = x.Box.Prepare(sandbox.Plan{Root: x.Layout.Root, Contract: x.handCommands(), Path: x.Layout.Get("PATH"), Streams: x.Relay.Streams})
	return cmp.Or(<-opened, err)
}

// showWorkspace adds the workspace, and the git folders that it has elsewhere.
func (x *Run) showWorkspace(options stage.Options) (workspace.GitLayout, error) {
	mode := x.Contract.Files.Workspace
	if x.Row.Kind == store.Server {
		return workspace.GitLayout{}, x.showServerWorkspace()
	}
	if mode != contract.Staged && (x.Continue != "" || x.From != "" || x.Copy) {
		return workspace.GitLayout{}, &statedir.InputError{Msg: "--continue, --from and --copy need a staged workspace, and the contract makes it " + string(mode)}
	}
	if mode != contract.Live {
		if err := x.openStage(options); err != nil {
			return workspace.GitLayout{}, err
		}
		return x.Staged.Git(), x.showStage()
	}
	git, err := workspace.FindGit(x.Place.Workspace)
	if err != nil {
		return git, err
	}
	if err := errors.Join(x.protectLive(options, git), x.coverCredentials(options, git)); err != nil {
		return git, err
	}
	for _, dir := range append([]string{x.Place.Workspace}, git.Dirs...) {
		if err := x.Layout.AddWorkspace(dir, wire.Mount{Source: dir, Access: wire.Writable, Seal: true, Sockets: true}); err != nil {
			return git, err
		}
	}
	return git, nil
}

// protectLive makes read-only what an apply would have held.
func (x *Run) protectLive(options stage.Options, git workspace.GitLayout) error {
	protect := func(base, glob string) {
		x.Layout.Root.Masks = append(x.Layout.Root.Masks, wire.Mask{Base: base, Glob: glob, Readable: true})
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
		x.State.Notify(fmt.Sprintf("the workspace has %d protected paths, and only %d are made read-only; changes to the others are reported at the end", len(found), most))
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
		x.Layout.Add(wire.Mount{Source: git.GitDir, Target: git.GitDir, Access: wire.Writable, Owned: true}, "the workspace")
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
