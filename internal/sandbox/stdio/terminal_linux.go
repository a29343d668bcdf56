package stdio

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/escapes"
)

// A terminal joins the caller's terminal to the workload's. While attached, the
// caller's is raw and every key goes inside. In a pipeline or the background it
// attaches only once the workload asks for keys, so that a pager keeps them.
type terminal struct {
	host     int // the caller's, for keys and settings
	screen   *os.File
	file     *os.File // keeps master open
	master   int
	workload sandbox.Process
	cancel   canceller
	typing   sync.WaitGroup

	mu       sync.Mutex  // also held from reading output to showing it
	saved    *term.State // not nil while attached
	wanted   bool        // attach when in the foreground
	closed   bool
	filter   escapes.Filter
	shown    []byte // the filter's output, kept for its capacity
	shownAt  time.Time
	leftOver modes
}

func openTerminal(master *os.File, streams [3]sandbox.Stream, w sandbox.Process) (t *terminal, err error) {
	t = &terminal{host: slices.Index(streams[:], sandbox.Terminal), file: master, master: int(master.Fd()), workload: w}
	t.filter.EightBit = eightBitLocale()
	switch sandbox.Terminal {
	case streams[1]:
		t.screen = os.Stdout
	case streams[2]:
		t.screen = os.Stderr
	default:
		t.screen = os.Stdin
	}
	if t.cancel, err = newCanceller(); err != nil {
		return nil, err
	}
	if settings, err := unix.IoctlGetTermios(t.host, unix.TCGETS); err == nil && t.inForeground() {
		_ = unix.IoctlSetTermios(t.master, unix.TCSETS, settings)
	}
	t.resize()
	if streams[0] == sandbox.Terminal && streams[1] == sandbox.Terminal {
		t.attach()
	}
	return t, unix.SetNonblock(t.master, true)
}

// eightBitLocale reports whether the caller's terminal uses one of the ISO 8859 character sets.
func eightBitLocale() bool {
	return strings.Contains(cmp.Or(os.Getenv("LC_ALL"), os.Getenv("LC_CTYPE"), os.Getenv("LANG")), "8859")
}

// inForeground is also true of a terminal that does not control this process.
func (t *terminal) inForeground() bool {
	group, err := unix.IoctlGetUint32(t.host, unix.TIOCGPGRP)
	return err != nil || int(group) == unix.Getpgrp()
}

func (t *terminal) isAttached() bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.saved != nil
}

// attach takes the keyboard now if it can, and otherwise as soon as it can.
func (t *terminal) attach() bool {
	t.mu.Lock()
	t.wanted = true
	if t.saved == nil && t.inForeground() {
		t.saved, _ = term.MakeRaw(t.host)
	}
	t.mu.Unlock()
	t.resize()
	return t.isAttached()
}

// detach needs the lock.
func (t *terminal) detach() {
	if t.saved != nil {
		_ = term.Restore(t.host, t.saved)
		t.saved = nil
	}
}

// pause gives the terminal back for the length of a call.
func (t *terminal) pause(during func()) {
	buffer := make([]byte, 32<<10)
	t.mu.Lock()
	for end := time.Now().Add(200 * time.Millisecond); t.showSome(buffer) == nil && time.Now().Before(end); {
		// What it wrote before it stopped belongs above the shell's prompt.
	}
	t.detach()
	during()
	t.mu.Unlock()
	t.attach()
}

func (t *terminal) resize() {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if size, err := unix.IoctlGetWinsize(t.host, unix.TIOCGWINSZ); err == nil && !t.closed {
		_ = unix.IoctlSetWinsize(t.master, unix.TIOCSWINSZ, size)
	}
}

// show copies output until the workload has ended, and then what it left.
func (t *terminal) show() {
	buffer := make([]byte, 32<<10)
	for last := 1024; last > 0; { // more reads than a terminal holds; a daemon could write for ever
		_, live := t.cancel.wait(t.master, unix.POLLIN, forever)
		if !live {
			last--
		}
		t.mu.Lock()
		err := t.showSome(buffer)
		t.mu.Unlock()
		if err != nil && (!live || !errors.Is(err, unix.EAGAIN)) {
			return
		}
	}
}

// showSome needs the lock.
func (t *terminal) showSome(buffer []byte) error {
	n, err := unix.Read(t.master, buffer)
	if err != nil {
		return err
	} else if n == 0 {
		return unix.EIO
	}
	if time.Since(t.shownAt) > time.Second {
		t.filter.Pause()
	}
	t.shown = t.filter.Append(t.shown[:0], buffer[:n])
	text := t.shown
	t.leftOver.observe(text)
	if t.saved == nil { // the caller's terminal adds its own carriage returns
		text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	}
	_, _ = patient{t.screen}.Write(text)
	t.shownAt = time.Now()
	return nil
}

func (t *terminal) forwardKeys() {
	buffer := make([]byte, 4096)
	for t.awaitAttachment() {
		if _, live := t.cancel.wait(t.host, unix.POLLIN, forever); !live {
			return
		}
		t.mu.Lock()
		n, err := 0, error(unix.EAGAIN)
		switch {
		case t.saved == nil:
		case pending(t.host) > 0:
			n, err = unix.Read(t.host, buffer)
		case !term.IsTerminal(t.host): // hung up
			err = unix.EIO
		}
		t.mu.Unlock()
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || !t.cancel.write(t.master, buffer[:n]) {
			return
		}
	}
}

// awaitAttachment looks now and then, because a shell moves a running job to
// the foreground without a signal. A program that polls for keys never asks for
// the terminal, so a typed line that nothing else takes counts as asking.
func (t *terminal) awaitAttachment() bool {
	for unclaimed := false; !t.isAttached(); {
		if _, live := t.cancel.wait(-1, 0, 100); !live {
			return false
		}
		waiting := t.host == 0 && t.inForeground() && pending(t.host) > 0
		t.mu.Lock()
		wanted := t.wanted || unclaimed && waiting
		t.mu.Unlock()
		unclaimed = waiting
		if wanted && t.attach() {
			t.workload.Continue(true)
		}
	}
	return true
}

func (t *terminal) stopTyping() {
	if t != nil {
		t.cancel.cancel()
		t.typing.Wait()
	}
}

func (t *terminal) close() {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	_, _ = t.screen.Write(t.leftOver.undo())
	t.detach()
	t.closed = true
	t.cancel.close()
	_ = t.file.Close()
}

// Tell rings the terminal and shows a line of plain text among the workload's
// output. Unless it must be seen, a program that draws its own screen is left
// undisturbed, and the line goes to the terminal as a notification.
func (r *Relay) Tell(line string, mustBeSeen bool) {
	t := r.shown.Load()
	if t == nil {
		_, _ = os.Stderr.WriteString(line + "\n")
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	text := "\a\r\n" + line + "\r\n"
	if !t.closed && !mustBeSeen && t.drawsItself() {
		text = "\x1b]9;" + line + "\x1b\\\a"
	}
	_, _ = patient{t.screen}.Write([]byte(text)) // the filter leaves the terminal between two sequences
}

// drawsItself needs the lock.
func (t *terminal) drawsItself() bool {
	settings, err := unix.IoctlGetTermios(t.master, unix.TCGETS)
	set := t.leftOver.set
	return err == nil && settings.Lflag&unix.ICANON == 0 || set[1049] || set[1047] || set[47]
}

// action is the kernel's struct sigaction; the handler comes first.
type action [4]uintptr

// suspend stops this process, and with group the rest of its job, until the
// shell continues it. The kernel discards the signal if no shell could. Go keeps
// a handler once it has one, so the default action is put back by hand.
func suspend(signal syscall.Signal, group bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	const byDefault, ignore = 0, 1
	var saved action
	setAction(signal, &action{ignore}, &saved)
	if group {
		_ = unix.Kill(0, signal)
	}
	setAction(signal, &action{byDefault}, nil)
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), signal)
	setAction(signal, &saved, nil)
}

func setAction(signal syscall.Signal, next, previous *action) {
	const maskSize = 8
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal),
		uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(previous)), maskSize, 0, 0)
}
