package run

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/hand"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/store"
)

// build makes the sandbox. Only the kernel can say whether an overlay will serve for
// large folders, so if it refuses one, build starts again and copies those too.
func (x *session) build() (err error) {
	if x.project == nil {
		x.project, err = x.site.openHome(x.Place.Workspace, x.Contract)
	}
	if err != nil {
		return fmt.Errorf("open the private home: %w", err)
	}
	err = x.buildWith(x.canOverlay)
	var refused *wire.Failure
	if !errors.As(err, &refused) || refused.Step != wire.StepOverlay || x.resumed || x.stage == nil {
		return err
	}
	x.box.Close()
	x.box = sandbox.Start()
	if err := x.stage.Remove(); err != nil {
		return err
	}
	x.stage = nil
	return x.buildWith(func(string) (bool, string) { return false, refused.Text })
}

func (x *session) canOverlay(dir string) (bool, string) {
	if err := errors.Join(x.box.CanShift(dir), x.box.CanShift(x.site.Home)); err != nil {
		return false, "root has no idmapped mounts on this file system"
	}
	return true, ""
}

func (x *session) buildWith(canOverlay func(string) (bool, string)) (err error) {
	if x.layout, err = x.site.layoutWith(x.Contract, x.Place, x.secrets); err != nil {
		return err
	}
	if x.caches == nil {
		x.caches = x.site.shareCaches(x.layout, x.Place)
	}
	options := stageOptions(x.Contract, x.Place)
	options.Copy, options.CanOverlay, options.Secrets = x.Copy, canOverlay, x.stagedSources()
	options.Progress, options.Held, options.Seed = x.site.Progress, x.heldValues(), x.seed
	git, err := x.showWorkspace(options)
	if err != nil {
		return err
	}
	if x.stage != nil {
		x.row.BaseCommit = x.stage.BaseCommit()
	} else {
		x.row.BaseCommit = stage.Head(git)
	}
	if x.Program.show(x.layout); x.hand != "" {
		x.layout.Add(wire.Mount{Source: x.hand, Target: hand.Path}, "the sandbox tools")
	}
	if git.Refused != "" {
		x.site.Notify("git will not work inside: " + git.Refused)
	}
	for _, dir := range git.Alternates {
		x.layout.ShowReadOnly(dir, "where the workspace's git borrows objects")
	}
	if err := x.layout.AddHome(x.project.home(), git.GitDir); err != nil {
		return err
	}
	for _, text := range x.project.news(x.layout.Withheld) {
		x.site.Notify(text)
	}
	if err := x.caches.show(x.layout, x.project.layer); err != nil {
		return fmt.Errorf("prepare the package caches: %w", err)
	}
	if err := x.prepareInspection(); err != nil {
		return err
	}
	x.planCovers()
	// While init builds the root, this process has time to spare.
	x.project.sweep()
	opened := make(chan error, 1)
	go func() { opened <- x.openLog() }()
	x.report, err = x.box.Prepare(sandbox.Plan{Root: x.layout.Root, Contract: x.handCommands(), Path: x.layout.Get("PATH"), Streams: x.relay.Streams})
	return cmp.Or(<-opened, err)
}

// showWorkspace adds the workspace, and the git folders that it has elsewhere.
func (x *session) showWorkspace(options stage.Options) (stage.GitLayout, error) {
	mode := x.Contract.Files.Workspace
	if x.row.Kind == store.Server {
		return stage.GitLayout{}, x.showServerWorkspace()
	}
	if mode != contract.Staged && (x.Continue != "" || x.From != "" || x.Copy) {
		return stage.GitLayout{}, &InputError{Msg: "--continue, --from and --copy need a staged workspace, and the contract makes it " + string(mode)}
	}
	if mode != contract.Live {
		if err := x.openStage(options); err != nil {
			return stage.GitLayout{}, err
		}
		return x.stage.Git(), x.showStage()
	}
	git, err := stage.FindGit(x.Place.Workspace)
	if err != nil {
		return git, err
	}
	if err := errors.Join(x.protectLive(options, git), x.coverCredentials(options, git)); err != nil {
		return git, err
	}
	for _, dir := range append([]string{x.Place.Workspace}, git.Dirs...) {
		if err := x.layout.AddWorkspace(dir, wire.Mount{Source: dir, Access: wire.Writable, Seal: true, Sockets: true}); err != nil {
			return git, err
		}
	}
	return git, nil
}

// protectLive makes read-only what an apply would have held.
func (x *session) protectLive(options stage.Options, git stage.GitLayout) error {
	protect := func(base, glob string) {
		x.layout.Root.Masks = append(x.layout.Root.Masks, wire.Mask{Base: base, Glob: glob, Readable: true})
	}
	rules, err := heldRules(options)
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
		x.watch, err = stage.NewWatch(options.Workspace, rules)
	}
	if err != nil {
		return fmt.Errorf("find the protected paths: %w", err)
	}
	const most = 500 // each is a mount
	found := slices.DeleteFunc(slices.Clone(x.watch.Guarded), func(path string) bool { return path == ".git" || strings.HasPrefix(path, ".git/") })
	if len(found) > most {
		x.site.Notify(fmt.Sprintf("the workspace has %d protected paths, and only %d are made read-only; changes to the others are reported at the end", len(found), most))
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
		x.layout.Add(wire.Mount{Source: git.GitDir, Target: git.GitDir, Access: wire.Writable, Owned: true}, "the workspace")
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
