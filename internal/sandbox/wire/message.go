// Package wire is the conversation between a supervisor and the init process
// of its sandbox.
//
// Both ends are the same binary, so the encoding has no version. Nothing that
// crosses it is secret, and the supervisor treats every reply as a claim from
// inside: replies are bounded in size and never choose a host path.
package wire

import (
	"syscall"
	"time"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// StrictName is the argument zero that makes the binary forbid new processes, and
// then become the program that its next arguments give.
const StrictName = "cordon-strict"

// StrictPath is where a strict sandbox must show this binary.
const StrictPath = "/.cordon/strict"

// Setup asks init to build the sandbox. Its descriptors are the passed mounts,
// then one cgroup.procs file for each of Cgroups.
type Setup struct {
	Root       sandbox.Root
	Passed     []bool // if Shifted, for each mount: its Source, then its Layer, come as descriptors
	UID, GID   int
	Shifted    bool     // init runs as the host's root and must become UID
	Commands   []string // nil: any
	Path       string   // where Commands are looked up
	Strict     bool     // no writes, sockets or new processes
	Observe    bool
	Nested     bool
	Hosts      bool // the main process is a container runtime; Nested is set too
	AsRoot     bool
	Processors int // how many the workload is pinned to; zero: all
	Waive      sandbox.Waivers
	Streams    [3]sandbox.Stream
	TimeLimit  time.Duration // zero: none
	TempSize   int64
	Cgroups    int
	Processes  int   // for RLIMIT_NPROC
	FileSize   int64 // for RLIMIT_FSIZE
	// DefaultProcesses is for RLIMIT_NPROC too, but is set just after the workload has started, which needs no ptrace.
	DefaultProcesses int
}

// Open asks init for the streams of a further process.
type Open struct{ Streams [3]sandbox.Stream }

// Start asks init to start a process.
type Start struct {
	sandbox.Command
	Frozen bool // hold the main process before its first instruction
}

// Signal asks init to signal a process's group, or everything.
type Signal struct {
	Signal     syscall.Signal
	All        bool
	Foreground bool // hand it the terminal first
	End        bool // in place of those: end a further process and its session
	Clock      bool // in place of those: begin the time limit of a sandbox that Hosts
}

// Socket asks init for a new TCP socket in the sandbox's network.
type Socket struct{ IPv6 bool }

// Freeze asks init to hold every process still, or to let them go on.
type Freeze struct {
	Thaw    bool
	Refresh bool           // neither: have the staged trees forget what they know of their layers
	Cover   *sandbox.Cover // neither: lay this over a file
}

// A Request is one message to init. Exactly one pointer is set.
type Request struct {
	Process int // which one Open, Start and Signal are about; zero is the main one

	Open   *Open
	Setup  *Setup
	Start  *Start
	Signal *Signal
	Socket *Socket
	Freeze *Freeze
}

// Role names a descriptor that init hands out.
type Role uint8

// The roles.
const (
	Stdin Role = iota
	Stdout
	Stderr
	Master     // of the pseudo-terminal
	Proc       // the sandbox's /proc
	Temp       // the file system behind /tmp and /dev/shm
	Mounts     // its mount namespace: the supervisor need not wait for the unmounting to see init end
	Notices    // NoticesPath, for appending
	Executions // a pipe of what AppendExecution writes
	DNSDatagrams
	DNSStreams
	Streams4 // all outgoing TCP, or the proxy's listener
	Streams6
	Datagrams4
	Datagrams6
	Raw4 // for sending in another address's name
	Raw6
	Tap4 // for seeing TCP handshakes
	Tap6
	RuntimeConfig // this and the rest are for a sandbox that Hosts
	RuntimeRoot
	GuestListener
	ConsoleListener
	Messages
)

// Ready says what is in force. Its descriptors are named by Roles.
type Ready struct {
	Roles       []Role
	LandlockABI int // zero: none
	Seccomp     bool
	SocketGuard string // what keeps a readable folder's sockets out of reach, if anything
	NoRedirect  string // why connections are not redirected
	NoRepair    string // why folders of a layered mount cannot be renamed
	Unobserved  string // why there is no Executions
	Skipped     []string
}

// StepExec is the step of a failure to execute the command itself.
const StepExec = "execute"

// Kind says what a Reply is.
type Kind uint8

// The kinds of reply.
const (
	Failed  Kind = iota
	IsReady      // to Setup or Open
	Started
	Stopped    // by the signal in Code
	Exited     // with the status in Code; after the main process, everything else has ended too
	SocketMade // or not, if it has no descriptor
	FreezeDone // or not, if it has a Failure
)

// A Reply is one message from init.
type Reply struct {
	Kind     Kind
	Process  int // as in the Request
	Code     int
	TimedOut bool
	// TaskBound, with Started, is the RLIMIT_NPROC that stands for limits.processes. It includes init's threads.
	TaskBound   int
	AtTaskBound bool // with Exited: the workload failed with that many
	Ready       *Ready
	Failure     *sandbox.Failure
}
