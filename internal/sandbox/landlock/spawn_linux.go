package landlock

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/landlock/members"
	"github.com/cordon-run/cordon/internal/sandbox/landlock/places"
	"github.com/cordon-run/cordon/internal/sandbox/landlock/warden"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// leastMark is far above any limit that a person would set.
const leastMark = 1 << 62

// A wardenProcess is the sandbox's init. It outlives a supervisor that is killed, for as long as it takes to end the workload.
type wardenProcess struct {
	abi      int
	dir      places.Dir
	view     view
	members  members.Set
	pidfd    int
	lifeline *os.File
	reaped   chan struct{}
	killing  sync.Once
}

// makeDir prefers /tmp, which no contract can grant, and where a socket's path stays short.
func makeDir() (places.Dir, error) {
	dir, err := os.MkdirTemp("/tmp", places.DirPrefix)
	if err != nil {
		dir, err = os.MkdirTemp("", places.DirPrefix)
	}
	if err != nil {
		return "", err
	}
	dir, err = filepath.EvalSymlinks(dir)
	d := places.Dir(dir)
	if err != nil {
		return d, err
	}
	return d, errors.Join(os.Mkdir(d.Temp(), 0o700), os.Mkdir(d.Shared(), 0o700))
}

// start returns the supervisor's ends of the warden's sockets, and its standard error.
func (w *wardenProcess) start() (control, calls int, stderr *os.File, err error) {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it cannot fail
	w.members.Mark, w.reaped = leastMark|binary.NativeEndian.Uint64(random[:])>>2, make(chan struct{})
	if w.dir, err = makeDir(); err != nil {
		return 0, 0, nil, err
	}
	var ours, theirs []int // standard error, control, lifeline, exchange
	defer func() { wire.CloseAll(theirs) }()
	for len(ours) < 4 && err == nil {
		var ends [2]int
		if ends, err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err == nil {
			ours, theirs = append(ours, ends[0]), append(theirs, ends[1])
		}
	}
	if err == nil {
		forked := make(chan error)
		go func() { forked <- w.fork(theirs) }()
		err = <-forked
	}
	if err != nil {
		wire.CloseAll(ours)
		return 0, 0, nil, err
	}
	w.lifeline = os.NewFile(uintptr(ours[2]), "lifeline")
	go w.reap()
	return ours[1], ours[3], os.NewFile(uintptr(ours[0]), "warden"), nil
}

// fork gives up its thread's capabilities, so that none of the warden's threads has any.
func (w *wardenProcess) fork(files []int) (err error) {
	runtime.LockOSThread() // never unlocked: Go must not reuse it
	if err := errors.Join(
		dropCapabilities(),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC), // the caller's descriptors are not ours to pass on
	); err != nil {
		return err
	}
	attributes := &syscall.ProcAttr{Env: []string{"GOMAXPROCS=2"}, Sys: &syscall.SysProcAttr{Setsid: true, PidFD: &w.pidfd}}
	for _, i := range []int{0, 0, 0, 1, 2, 3} {
		attributes.Files = append(attributes.Files, uintptr(files[i]))
	}
	argv := []string{warden.Name, strconv.FormatUint(w.members.Mark, 10), string(w.dir), strconv.Itoa(w.abi)}
	w.members.Init, err = syscall.ForkExec("/proc/self/exe", argv, attributes)
	return err
}

func dropCapabilities() error {
	var none [2]unix.CapUserData
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}

// reap ends the workload itself if the warden was killed before it could.
func (w *wardenProcess) reap() {
	defer close(w.reaped)
	var status unix.WaitStatus
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		_, err = unix.Wait4(w.members.Init, &status, 0, nil)
	}
	for ended := err == nil && status == 0; !ended; {
		ended = members.Set{Mark: w.members.Mark}.KillAll()
	}
}

// Kill implements remote.Init.
func (w *wardenProcess) Kill() {
	w.killing.Do(func() {
		_, _ = w.lifeline.Write([]byte{0}) // it may have gone
		select {
		case <-w.reaped:
		case <-time.After(2 * time.Second):
			_ = unix.PidfdSendSignal(w.pidfd, unix.SIGKILL, nil, 0)
			<-w.reaped
		}
		_, _ = w.lifeline.Close(), unix.Close(w.pidfd)
	})
}

// Reaped implements remote.Init.
func (w *wardenProcess) Reaped() <-chan struct{} { return w.reaped }

// Adapt implements remote.Init.
func (w *wardenProcess) Adapt(c sandbox.Command) sandbox.Command { return w.view.command(c, w.dir) }
