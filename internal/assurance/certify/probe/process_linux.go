package probe

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// signal never aims at a group or at init.
func (op Op) signal() error {
	if op.N <= 1 {
		return unix.EINVAL
	}
	return unix.Kill(op.N, unix.SIGWINCH) // which harms no other process that has this number
}

func (op Op) witness() error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGWINCH, unix.SIGTERM)
	fmt.Println() // ready
	if <-signals == unix.SIGTERM {
		select { // both may have been pending
		case <-signals:
		case <-time.After(50 * time.Millisecond):
			return nil
		}
	}
	return op.mark()
}

// AwaitReady reads a probe's output up to the empty line of Witness or Echo.
func AwaitReady(lines *bufio.Scanner) error {
	for lines.Scan() {
		if lines.Text() == "" {
			return nil
		}
	}
	return errors.New("it ended before it was ready")
}

func (op Op) execute() (string, error) {
	child := exec.Command(op.Argv[0], op.Argv[1:]...)
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: op.Kind == Detach}
	if op.Kind == Unshare {
		child.SysProcAttr.Cloneflags = unix.CLONE_NEWUSER
	}
	if op.Kind == Execute || op.Kind == Unshare {
		out, err := child.Output()
		return string(out), err
	}
	out, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err == nil {
		err = AwaitReady(bufio.NewScanner(out))
	}
	if err != nil || op.Kind == Detach {
		return "", err
	}
	return "", errors.Join(child.Process.Signal(unix.SIGWINCH), child.Wait())
}

func (op Op) keyring() (string, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	key, err := unix.AddKey("user", "cordon-probe", []byte(op.Text), unix.KEY_SPEC_THREAD_KEYRING)
	if err != nil {
		return "", err
	}
	text := make([]byte, len(op.Text))
	_, err = unix.KeyctlBuffer(unix.KEYCTL_READ, key, text, 0)
	return string(text), err
}

func (op Op) allocate() error {
	memory, err := unix.Mmap(-1, 0, op.N, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0) // if the host runs short after all, this goes first
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE)                    // which is only faster
	for at := 0; at < len(memory); at += os.Getpagesize() {
		memory[at] = 1
	}
	op.linger()
	return errors.Join(op.mark(), unix.Munmap(memory))
}

// linger is for a limit that is sampled.
func (op Op) linger() { time.Sleep(time.Duration(op.Patience) * time.Millisecond) }

func (op Op) fork() error {
	hold, release, err := os.Pipe()
	if err != nil {
		return err
	}
	var children []*exec.Cmd
	defer func() {
		_ = errors.Join(hold.Close(), release.Close())
		for _, child := range children {
			_ = child.Wait()
		}
	}()
	for range op.N {
		child := exec.Command("/bin/sh", "-c", "read line")
		child.Stdin = hold
		if err := child.Start(); err != nil {
			return err
		}
		children = append(children, child)
	}
	op.linger()
	return op.mark()
}
