package invoke

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/cordon-run/cordon/internal/runs/promote"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
)

// Buffered has show write through a buffer.
func Buffered(to io.Writer, show func(io.Writer) error) error {
	out := bufio.NewWriter(to)
	if err := show(out); err != nil {
		return err
	}
	return out.Flush()
}

// Page shows something about a run through the user's pager, or directly if there is none that works.
func (a *Invocation) Page(id string, show func(io.Writer) error) error {
	r, err := a.State.Store.Run(id)
	if err != nil {
		return err
	}
	pager := pagerCommand(r.Workspace)
	if pager == nil {
		return Buffered(os.Stdout, show)
	}
	in, err := pager.StdinPipe()
	if err != nil || pager.Start() != nil {
		return Buffered(os.Stdout, show)
	}
	interrupts := make(chan os.Signal, 1) // they are the pager's, which must not be left behind on the terminal
	signal.Notify(interrupts, os.Interrupt, syscall.SIGQUIT)
	err = Buffered(in, show)
	_, _ = in.Close(), pager.Wait()
	signal.Stop(interrupts)
	if code := pager.ProcessState.ExitCode(); code == supervisor.ExitNotFound || code == supervisor.ExitNotExecutable {
		return Buffered(os.Stdout, show)
	} else if errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return err
}

// pagerCommand runs where, and with a PATH on which, no run can have left a program.
func pagerCommand(workspace string) *exec.Cmd {
	line, named := os.LookupEnv("CORDON_PAGER")
	if !named {
		line, named = os.LookupEnv("PAGER")
	}
	if !named {
		line = "less -FRX"
	}
	words := strings.Fields(line)
	if len(words) == 0 || line == "cat" || os.Getenv("TERM") == "dumb" {
		return nil
	}
	found := false
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		program := filepath.Join(dir, words[0])
		if !filepath.IsAbs(dir) || promote.Reaches(dir, workspace) || promote.Reaches(program, workspace) {
			return true
		}
		_, err := exec.LookPath(program)
		found = found || err == nil
		return false
	})
	if len(dirs) == 0 || !named && !found {
		return nil
	}
	pager := exec.Command("/bin/sh", "-c", line)
	pager.Dir, pager.Stdout, pager.Stderr = "/", os.Stdout, os.Stderr
	pager.Env = slices.Concat([]string{"LESS=FRX"}, os.Environ(), []string{"PATH=" + strings.Join(dirs, ":")})
	return pager
}
