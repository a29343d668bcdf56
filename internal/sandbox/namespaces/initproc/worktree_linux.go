package initproc

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// Work in a git worktree outside the staged workspace would be lost with the sandbox,
// so git is kept from making one. This is a convenience, which a workload can get round.
//
// Git first records a new worktree's real path in GITDIR/worktrees/NAME/gitdir, and then
// sets its HEAD by a rename. If that fails, git removes all that it made of the worktree.
// So there is no need to understand git's arguments, or to know where it was started.

// firstRenames are the files of a new worktree, one of which git renames into place first.
var firstRenames = []string{
	"HEAD",
	"tables.list", // in reftable/, where refs are kept that way
	"index",       // where HEAD is a symbolic link
}

func (t *tree) gitDirs() (dirs []string) {
	for _, m := range t.shown {
		if m.Staged && m.GitDir != "" {
			dirs = append(dirs, filepath.Clean(m.GitDir))
		}
	}
	return dirs
}

func (t *tree) isStaged(mount uint64) bool {
	id := t.copyOf(mount)
	return slices.ContainsFunc(t.shown, func(m sandbox.Mount) bool { return m.Staged && t.writable[m.Target] == id })
}

// checkNewWorktree refuses a rename that would complete a worktree outside the workspace.
func (l *listener) checkNewWorktree(c caller, to callerPath) error {
	if len(l.gitDirs) == 0 || !slices.Contains(firstRenames, to.name()) {
		return nil
	}
	worktree := l.unfinishedWorktree(c, to)
	if worktree == "" {
		return nil
	}
	info, err := statAt(unix.AT_FDCWD, worktree+"/.git")
	if err == nil && !l.tree.isStaged(info.Mnt_id) || err != nil && c.hosted { // a runtime's /tmp is its own
		l.tellOfWorktree(c, worktree, "git worktree add .worktrees/"+filepath.Base(worktree)+" BRANCH (a branch that git has just made for it is still there)")
		return unix.EPERM
	}
	return nil
}

// unfinishedWorktree returns the path of the worktree that git is making, if file belongs to one.
func (l *listener) unfinishedWorktree(c caller, file callerPath) string {
	e, err := c.locate(file)
	if err != nil {
		return ""
	}
	defer e.close()
	record := filepath.Dir(e.path())
	if e.name == "tables.list" {
		record = filepath.Dir(record)
	}
	if !l.isWorktreeRecord(record) {
		return ""
	}
	_, lockErr := statAt(unix.AT_FDCWD, record+"/locked")
	_, indexErr := statAt(unix.AT_FDCWD, record+"/index")
	if lockErr != nil || indexErr == nil {
		return ""
	}
	link := l.readPathFile(record, "gitdir", "")
	if link == "" {
		return ""
	}
	return filepath.Dir(link)
}

func (l *listener) isWorktreeRecord(dir string) bool {
	return slices.ContainsFunc(l.gitDirs, func(gitDir string) bool { return filepath.Dir(dir) == gitDir+"/worktrees" })
}

// explainWorktreeMove says why git worktree move is about to fail with EXDEV.
func (l *listener) explainWorktreeMove(r renaming) {
	if len(l.gitDirs) == 0 || !r.from.isDir() || !l.tree.isStaged(r.from.mount) || l.tree.isStaged(r.to.mount) {
		return
	}
	command, _ := os.ReadFile(r.caller.proc("comm"))
	if string(command) == "git\n" && l.isWorktreeRecord(l.readPathFile(r.from.path(), ".git", "gitdir: ")) {
		l.tellOfWorktree(r.caller, r.to.path(), "git worktree move "+r.from.path()+" .worktrees/"+r.to.name)
	}
}

// readPathFile returns the absolute path that one of git's files gives after prefix, or nothing.
func (l *listener) readPathFile(dir, name, prefix string) string {
	var text string
	_ = l.asWorkload(func() error {
		fd, err := openBeneath(l.tree.root, "."+dir+"/"+name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		buffer := make([]byte, unix.PathMax)
		n, err := unix.Read(fd, buffer)
		text = string(buffer[:max(n, 0)])
		return err
	})
	path, ok := strings.CutPrefix(strings.TrimSuffix(text, "\n"), prefix)
	switch {
	case !ok || path == "":
		return ""
	case filepath.IsAbs(path):
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

func (l *listener) tellOfWorktree(c caller, worktree, example string) {
	l.tell(c, fmt.Sprintf("cordon: refused a worktree at %s: it is outside the workspace, so diff and apply could not reach the work in it\n"+
		"cordon: put the worktree inside the workspace, as in: %s\n", worktree, example))
}

// tell writes to the caller's standard error, unless that would block for long.
func (l *listener) tell(c caller, text string) {
	if c.hosted {
		_ = l.messages.SetWriteDeadline(time.Now().Add(time.Second))
		_, _ = l.messages.WriteString(text)
		return
	}
	process, err := unix.PidfdOpen(c.pid, 0)
	if err != nil {
		return
	}
	defer unix.Close(process)
	stderr, err := unix.PidfdGetfd(process, unix.Stderr, 0)
	if err != nil {
		return
	}
	defer unix.Close(stderr)
	_ = l.asWorkload(func() error {
		const waitMilliseconds = 1000
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(stderr), Events: unix.POLLOUT}}, waitMilliseconds)
		if ready == 1 && c.waiting() {
			_, err = unix.Write(stderr, []byte(text))
		}
		return err
	})
}
