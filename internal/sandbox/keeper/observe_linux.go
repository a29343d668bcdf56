package keeper

import (
	"hash/maphash"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/filter"
	"github.com/cordon-run/cordon/internal/sandbox/freezer"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// An observer tells the supervisor of each program that starts. It decides nothing.
type observer struct {
	mu      sync.Mutex // guards the rest
	pipe    *os.File
	buffer  []byte
	message []byte
	seed    maphash.Seed
	told    [256]program // by process number, as some programs make a starting call twice
}

// A program is one execution in one process.
type program struct {
	pid       int
	arguments uint64 // their hash
	seen      time.Time
}

// longestArgument is the kernel's limit, with pages of 4 KiB.
const longestArgument = 128 << 10

// OpenObserver makes the pipe on which executions are reported, if the plan asks for that.
func (k *Keeper) OpenObserver() error {
	if !k.Setup.Observe {
		return nil
	}
	fd, err := openPipe(wire.Executions, k.HandOut)
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, wire.ExecutionsPipeSize) // a smaller one only fills sooner
	k.observer = &observer{pipe: os.NewFile(uintptr(fd), "executions"), seed: maphash.MakeSeed(), buffer: make([]byte, sandbox.MaxObserved+longestArgument)}
	return err
}

// Observe reports the program that a thread has just begun. It waits if the pipe is full, so that nothing is missed.
func (k *Keeper) Observe(pid int) {
	proc := "/proc/" + strconv.Itoa(pid)
	isFirstThread := unix.Tgkill(pid, pid, 0) == nil
	if !isFirstThread || filter.ForksStartToo && !freezer.ReadStatus(pid).Executed {
		return
	}
	session, _ := unix.Getsid(pid)
	e := sandbox.Execution{Time: time.Now(), Further: session > 0 && k.leadsFurther(session)}
	e.Dir, _ = os.Readlink(proc + "/cwd")
	o := k.observer
	o.mu.Lock()
	defer o.mu.Unlock()
	line := ReadOnce(proc+"/cmdline", o.buffer)
	this, last := program{pid, maphash.Bytes(o.seed, line), e.Time}, &o.told[pid%len(o.told)]
	again := this.pid == last.pid && this.arguments == last.arguments && this.seen.Sub(last.seen) < time.Second
	if again || len(line) == 0 { // that is of one which was killed meanwhile
		return
	}
	*last = this
	e.Argv, e.Cut = wire.SplitArguments(string(line))
	o.message = wire.AppendExecution(o.message[:0], e)
	_, _ = o.pipe.Write(o.message)
}

// ReadOnce returns as much of a file in /proc as fits, or nothing.
func ReadOnce(path string, buffer []byte) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	n, _ := unix.Read(fd, buffer)
	return buffer[:max(n, 0)]
}
