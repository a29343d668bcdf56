// Package warden is the first process of a sandbox that has no namespaces. It confines the workload by Landlock and
// seccomp, carries out for it the calls that Landlock does not judge, and ends it when the supervisor ends.
//
// It has no capabilities and no secret, but all the user's rights to files, so it judges what it has itself opened or
// copied, and acts on just that. It leaves a call to the kernel only if Landlock judges that call, if the call can
// reach nothing, or if the verdict rests on registers alone. Importing it makes a binary able to act as that process.
package warden

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/filter"
	"github.com/cordon-run/cordon/internal/sandbox/keeper"
	"github.com/cordon-run/cordon/internal/sandbox/landlock/members"
	"github.com/cordon-run/cordon/internal/sandbox/landlock/places"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// Name is the argument zero that makes the binary act as a warden. The next are the mark, the sandbox's folder and the Landlock ABI to use.
const Name = "cordon-warden"

// Its descriptors. A byte on the lifeline ends the sandbox, and so does its end, which means that the supervisor was killed.
const controlFD, lifelineFD, exchangeFD = 3, 4, 5

func init() {
	if len(os.Args) == 4 && os.Args[0] == Name {
		os.Exit(serve())
	}
}

type warden struct {
	*keeper.Keeper
	members members.Set
	dir     places.Dir
	abi     int
	ending  atomic.Bool
	endOnce sync.Once

	ruleset  int
	granted  map[string]uint64 // what the rules allow below each real path
	listener int

	files   files
	watches map[watchKey]int
	network network
}

func serve() int {
	w := &warden{dir: places.Dir(os.Args[2]), granted: map[string]uint64{}, watches: map[watchKey]int{}}
	w.members.Init = os.Getpid()
	w.members.Mark, _ = strconv.ParseUint(os.Args[1], 10, 64)
	w.abi, _ = strconv.Atoi(os.Args[3])
	unix.CloseOnExec(lifelineFD)
	unix.CloseOnExec(exchangeFD)
	var err error
	if w.Keeper, err = keeper.New(controlFD, w); err != nil {
		return 1
	}
	go w.followSupervisor()
	w.Serve([]keeper.Step{
		{Name: "take charge of the workload", Run: w.takeCharge},
		{Name: "set up the network", Run: w.openNetwork},
		{Name: "receive the plan", Run: w.ReceiveSetup},
		{Name: "open the standard streams", Run: w.OpenMain},
		{Name: "prepare the record of commands", Run: w.OpenObserver},
		{Name: "prepare Landlock", Run: w.buildRuleset},
		{Name: "confine the workload", Run: w.confine},
	})
	w.endOnce.Do(w.EndAll)
	select {} // until the lifeline says whether the supervisor was killed
}

func (w *warden) followSupervisor() {
	told, _ := os.NewFile(lifelineFD, "lifeline").Read(make([]byte, 1))
	w.endOnce.Do(w.EndAll)
	if told == 0 {
		w.dir.Remove()
	}
	os.Exit(0)
}

func (w *warden) takeCharge() error {
	signal.Notify(make(chan os.Signal, 1), keeper.Ignored...)
	keeper.RaiseOOMScore()
	w.StrictPath = "/proc/self/exe"
	return errors.Join(
		unix.Setrlimit(members.Resource, &unix.Rlimit{Cur: w.members.Mark, Max: w.members.Mark}),
		unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), // one of its threads is in the workload's Landlock domain
	)
}

func (w *warden) confine() error {
	flags := uintptr(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	err := w.Confined.Do(func() (err error) {
		if err := errors.Join(keeper.PinProcessors(w.Setup.Processors), w.restrict()); err != nil {
			return err
		} else if _, err := filter.Load(filter.Program(filter.Options{Pinned: w.Setup.Processors > 0}), 0); err != nil {
			return fmt.Errorf("load the seccomp filter: %w", err)
		}
		if w.listener, err = filter.Load(filter.Traps{Start: w.Setup.Observe}.Notifying(w.rules()), flags); err != nil {
			return fmt.Errorf("get a seccomp listener, which another sandbox around Cordon may have taken: %w", err)
		}
		return nil
	})
	if err == nil {
		go w.listen()
	}
	return err
}

func (w *warden) writesToHost() bool {
	return slices.ContainsFunc(w.Setup.Root.Mounts, func(m sandbox.Mount) bool { return m.Access == sandbox.Writable && !m.Ours })
}

// List implements keeper.Workload.
func (w *warden) List() []int { return w.members.List() }

// SignalAll implements keeper.Workload. Once the killing has begun, no process gets a new group.
func (w *warden) SignalAll(signal unix.Signal) {
	if signal == unix.SIGKILL {
		w.ending.Store(true)
	}
	w.members.SignalAll(signal)
}

// Launch implements keeper.Workload.
func (w *warden) Launch(_ *wire.Start, _ *syscall.SysProcAttr, _ bool, fork func() error) error {
	return fork()
}

// Change implements keeper.Workload. The copy is plain, so nothing is stale. A file that
// appears where it could need a cover has no rule, unless it is in a folder that the workload writes.
func (w *warden) Change(request *wire.Freeze) *sandbox.Failure {
	if request.Cover == nil || w.Setup.Waive.Covers {
		return nil
	} else if m := places.Covering(w.Setup.Root.Mounts, request.Cover.Path); m == nil || m.Access != sandbox.Writable || m.Ours {
		return nil
	}
	return &sandbox.Failure{Step: "cover " + request.Cover.Path, Text: "isolation: landlock cannot do that in a folder that the run writes; to run with such files open, add covers under waive"}
}

func (w *warden) listen() {
	keeper.Listen(w.listener, func(n *keeper.Notification) {
		c := caller{n, w.listener}
		value, err := w.answer(c)
		c.respond(value, err)
	})
	w.SignalAll(unix.SIGKILL)
}

// errAnswered says that a call has been or will be answered in another way.
var errAnswered = errors.New("answered")

// later is for a call that may have to wait.
func later(c caller, answer func(caller) (int, error)) (int, error) {
	n := *c.Notification
	c.Notification = &n
	go func() { c.respond(answer(c)) }()
	return 0, errAnswered
}

func (w *warden) answer(c caller) (int, error) {
	call := uint32(c.Call)
	switch call {
	case unix.SYS_OPENAT:
		return w.open(c, c.Args[1], c.int(2), uint32(c.Args[3]))
	case sysOpen:
		return w.open(c, c.Args[0], c.int(1), uint32(c.Args[2]))
	case sysLink, sysUnlink, unix.SYS_LINKAT, unix.SYS_UNLINKAT:
		return 0, w.changeShared(c)
	case unix.SYS_PRLIMIT64:
		return 0, w.onMember(c.int(0))
	case unix.SYS_FCNTL:
		return 0, w.setOwner(c)
	}
	switch {
	case filter.Decode(c.Call, c.Args).Operation == filter.Start:
		w.Observe(c.thread())
		return 0, keeper.ErrContinue
	case slices.Contains(attributeCalls, call):
		return w.attributes(c)
	case slices.Contains(watchCalls, call):
		return w.watch(c)
	case slices.Contains(signalCalls, call):
		return w.signal(c)
	case slices.Contains(schedulingCalls, call):
		return 0, w.onMember(c.int(0))
	case slices.Contains(priorityCalls, call):
		return 0, w.onMember(c.int(1))
	}
	return w.network.answer(c)
}

func closeAll(fds ...int) { wire.CloseAll(fds) }
