// Package sandbox is the interface between the supervisor and a back end that confines processes.
//
// A back end promises that a workload reaches what its Spec shows and what is served on its
// Network, and nothing else, and that nothing of it outlives the supervisor. Choosing what to
// show is the caller's job. Package sandboxtest checks a back end against this interface.
//
// A sandbox's init imports this package, so it imports only the smallest standard ones.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

// A Backend is one way to confine processes.
type Backend interface {
	// New begins to make a sandbox, and returns at once so that the caller can
	// work out its Spec meanwhile. An error shows in Build.
	New() Instance
}

// A RootBackend must know from the start that a Spec will have AsRoot.
type RootBackend interface {
	NewAsRoot() Instance
}

// An Instance is one sandbox. It ends when its main process does.
// Until Build has succeeded, only CanOverlay, Kill, End and Close may be called.
type Instance interface {
	// CanOverlay says why a host folder cannot be part of a Layered mount, if that is known before Build.
	CanOverlay(dir string) error
	// Build is called once. When it succeeds, every protection is in place and nothing runs yet.
	Build(Spec) (*Report, error)
	// Identity names the sandbox for whoever cleans up after a supervisor that was killed.
	Identity() string

	// Main returns the process that has the Spec's streams.
	Main() Process
	// NewProcess makes a further process, in a session of its own and confined as the main one is.
	// It can start while the main one runs and the sandbox is not frozen.
	NewProcess(streams [3]Stream) (Process, error)

	// Observe is called at most once, before the main process starts, and must be if the Spec has Observe and the Report no Unobserved.
	// It returns a function that waits for the next programs that start, in order, and gives none
	// once the sandbox has ended and all are delivered. The caller goes on until then: processes may wait for it.
	Observe() (next func() []Execution)

	// Network returns the sockets at which the workload's traffic arrives.
	Network() Network
	// Socket returns a new TCP socket that belongs to the sandbox's network.
	Socket(ipv6 bool) (fd int, err error)

	// Freeze returns once no process can run. Calls nest, and each needs its Thaw, even one
	// that failed. One made before the main process starts holds it before its first instruction.
	Freeze() error
	// Thaw undoes one Freeze. After the last, what was running before runs again.
	Thaw() error
	// Refresh has a frozen workload see what has changed beneath its mounts' Parts.
	Refresh() error
	// Cover lays a file over one that the workload can see. The Spec's Root must have had LateCovers.
	Cover(Cover) error

	// Usage samples what the workload takes. It is zero once that has ended.
	Usage() Usage

	// Kill ends every process, frozen or not, and returns when none is left.
	Kill()
	// End ends the sandbox, and begins to free what it held. Its mounts may outlast the call.
	End()
	// Close is End, and returns once all is freed. All three may be called again, from any goroutine.
	Close()
}

// A Process is a program in a sandbox. Its streams exist before it starts.
type Process interface {
	// Files hands over the outer ends of its streams, once. The caller closes them.
	Files() Files
	// Start is called once. If the program cannot be executed, the error is an *ExecError.
	Start(Command) error
	// Signal signals its process group.
	Signal(syscall.Signal)
	// Continue resumes it after a stop, with foreground in the foreground of its terminal.
	Continue(foreground bool)
	// Wait is called once, and returns when the process has ended: for the main one, when all have.
	// It calls stopped each time that a signal stops the main process.
	Wait(stopped func(syscall.Signal)) (Exit, error)
	// End kills a further process, with its session and all that descends from that. The same happens to those
	// when it ends by itself. One that has not started is given up. For the main process, End does nothing.
	End()
}

// An Execution is a program that started. An attempt that failed, as in a search of PATH, is none.
// It is an observation and no guard: a program that means to can go unseen, or have it say something else.
type Execution struct {
	Time    time.Time
	Argv    []string // each is whole; they end with the one that passes MaxObserved
	Dir     string
	Cut     bool // there were more arguments
	Further bool // it is in the session of a further process
}

// MaxObserved is how many bytes of an Execution's arguments, each with one for its end, are enough.
const MaxObserved = 8 << 10

// A Command is what a process executes.
type Command struct {
	Path       string // empty: Argv[0], looked up in PATH
	Argv, Env  []string
	Dir        string
	Foreground bool // of its terminal; only the main process can start in the background
}

// Files are the outer ends of a process's streams. Those that it lacks are nil.
type Files struct{ Stdin, Stdout, Stderr, Terminal *os.File }

// Close closes those that are open.
func (f Files) Close() { closeAll(f.Stdin, f.Stdout, f.Stderr, f.Terminal) }

// A Network is the sandbox's only way out. End closes the files that the caller has not.
type Network struct {
	DNSDatagrams, DNSStreams *os.File
	Redirected               []Redirected // for each IP version, if Report.Transparent
	Proxy                    *os.File     // otherwise: the listener on GatePort
	Notices                  *os.File     // NoticesPath, for appending
	Exchange                 Exchange     // in place of all but Notices, and of Socket, if the sandbox has no network of its own
}

// An Exchange passes on the calls of a workload that cannot connect or send by itself.
type Exchange interface {
	// Next waits for a call. It reports false once the sandbox has ended and all are delivered.
	Next() (Call, bool)
	// Listen returns a listener that only the workload reaches, at the address that it reports.
	Listen() (fd int, err error)
	// Dial connects to a port of the workload's loopback.
	Dial(ipv6 bool, port uint16) (fd int, err error)
	// Close has each call refused at once.
	Close()
}

// A Call is about an address that none of the workload's sockets has. IPv4 is in its mapped form.
// With neither Datagrams nor Answer, it only says that the workload has begun to listen there.
type Call struct {
	IP        [16]byte
	Port      uint16
	Datagrams *os.File // a socket that carries those of one sender, and the answers
	// Answer is called once, for a TCP connection. If that is admitted, it returns the far end.
	Answer func(admit bool) (fd int, err error)
}

// Redirected are the sockets that get all outgoing traffic of one IP version.
type Redirected struct {
	Streams, Datagrams *os.File
	Raw                *os.File // for sending in another address's name
	Tap                *os.File // a raw TCP socket, which shows the handshakes
}

// Close closes the sockets, so that each connection is refused at once.
func (n Network) Close() {
	closeAll(n.DNSDatagrams, n.DNSStreams, n.Proxy, n.Notices)
	if n.Exchange != nil {
		n.Exchange.Close()
	}
	for _, r := range n.Redirected {
		closeAll(r.Streams, r.Datagrams, r.Raw, r.Tap)
	}
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // it may be nil, or closed
	}
}

// A Spec says what to build.
type Spec struct {
	Root     Root
	Commands []string // all that may be executed; nil: anything
	Path     string   // where Commands are looked up
	Observe  bool     // report what is executed
	Strict   bool     // deny writes, sockets and new processes
	Nested   bool     // the workload may make namespaces of its own
	// AsRoot makes the workload user 0, with no capabilities. Calls that change its ids or a file's owner
	// succeed and do nothing, and it can make no setuid file. A RootBackend's instance must come from NewAsRoot.
	AsRoot  bool
	Limits  Limits
	Waive   Waivers
	Streams [3]Stream // the main process's
	// OneOfMany says that the caller may keep thousands, so that each should hold as few of its descriptors as it can.
	OneOfMany bool
}

// Limits bound all the processes of a sandbox together. Zero states none.
type Limits struct {
	Time         time.Duration // from the start of the main process
	Memory, Disk int64
	Processes    int
	CPU          int // thousandths of a processor
	// NoDefault lifts the bounds that follow from the machine's size, which otherwise hold as well.
	NoDefault struct{ Memory, Disk, Processes bool }
	// Kept is a host folder that the same workload wrote in earlier runs. What it holds at the start counts towards Disk.
	Kept string
}

// Usage is what a sandbox's processes take at one moment.
type Usage struct {
	Memory int64         // bytes that only swap could free; a shared page counts for each process
	CPU    time.Duration // so far, with that of the processes that have ended and were waited for
}

// Waivers name the protections that the host may lack.
type Waivers struct{ Landlock, Seccomp, UnixSockets, Processes, Covers bool }

// Stream says what one of a process's standard descriptors is.
type Stream uint8

// The kinds of stream.
const (
	Null Stream = iota
	Pipe
	Terminal
	SameAsStdout
)

// Status says how far a protection holds.
type Status string

// The statuses.
const (
	Enforced   Status = "enforced"
	BestEffort Status = "best-effort" // it can be overshot or got round; the mechanism says how it works
	Waived     Status = "waived"      // the host lacks it and the contract allows that
)

// Isolation names the Protection that every Report has first. Its mechanism starts with the back end's name.
const Isolation = "isolation"

// A Protection is one thing that confines the workload.
type Protection struct {
	Name, Mechanism string
	Status          Status
}

// A Report says what was really built.
type Report struct {
	Protections []Protection
	Transparent bool     // connections are redirected, so programs need no proxy variables
	Unobserved  string   // why nothing that is executed will be reported, though the Spec asks for that
	Notes       []string // conveniences that are missing
}

// A Limit is a key under limits in a contract.
type Limit string

// The limits.
const (
	Time      Limit = "time"
	Memory    Limit = "memory"
	Processes Limit = "processes"
	Disk      Limit = "disk"
	CPU       Limit = "cpu"
)

// An Exit says how a process ended. Only the main one is told of a limit.
type Exit struct {
	Code     int   // 128+n after signal n
	Exceeded Limit // the limit that it ran into, if any
	// Default is that limit in words, if it was the machine's default and not the contract's.
	Default string
	// Inferred is set if the workload was seen with all the processes that it may have. It may not have asked for more.
	Inferred bool
	// WithSandbox is set for a further process that was killed because the sandbox ended.
	WithSandbox bool
}

// Explain says which limit the workload ran into, and how a default is raised.
func (e Exit) Explain() string {
	if e.Default == "" {
		return "the contract's limits." + string(e.Exceeded)
	}
	return fmt.Sprintf("the default limit on %[1]s (%[2]s); to raise it, set limits.%[1]s in the contract, or set that to none", e.Exceeded, e.Default)
}

// A Failure is a step of building or changing a sandbox that the host refused.
type Failure struct {
	Step, Text string
	Errno      syscall.Errno
}

func (f *Failure) Error() string { return f.Step + ": " + f.Text }

// Unwrap gives the system call's error, if one was the cause.
func (f *Failure) Unwrap() error {
	if f.Errno == 0 {
		return nil
	}
	return f.Errno
}

// A HostError says that the host forbids what a sandbox needs, and what to change.
type HostError struct {
	Cause, Fix string
	Err        error
	Lasting    bool // it is the host's setting, which no workload can have brought about
}

func (e *HostError) Error() string { return fmt.Sprintf("%s (%v)", e.Cause, e.Err) }

// Unwrap gives the kernel's refusal.
func (e *HostError) Unwrap() error { return e.Err }

// An ExecError says that the command itself could not be executed.
type ExecError struct {
	Command string
	Errno   syscall.Errno
}

func (e *ExecError) Error() string {
	if e.NotFound() {
		return e.Command + ": command not found in the sandbox"
	}
	return e.Command + ": cannot be executed: " + e.Errno.Error()
}

// NotFound tells a missing command from one that may not run.
func (e *ExecError) NotFound() bool { return e.Errno == syscall.ENOENT || e.Errno == syscall.ENOTDIR }

// StepOverlay is the Step of a Failure after which a copy would serve in place of a Layered mount.
const StepOverlay = "stage by overlay"

// ErrNotRunning is why a further process cannot start.
var ErrNotRunning = errors.New("the sandbox is frozen, or its main process does not run")
