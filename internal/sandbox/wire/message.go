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
)

// StrictName is the argument zero that makes the binary forbid new processes, and
// then become the program that its next arguments give.
const StrictName = "cordon-strict"

// StrictPath is where a strict sandbox must show this binary.
const StrictPath = "/.cordon/strict"

// Hostname is what every sandbox calls itself.
const Hostname = "cordon"

// Ports that the supervisor occupies on the sandbox's loopback.
const (
	DNSPort  = 53
	GatePort = 468
)

// NoticesPath is where the workload reads why its actions were refused.
const NoticesPath = "/.cordon/refusals"

// Access says what the workload may do below a mount.
type Access uint8

// The kinds of access.
const (
	ReadOnly Access = iota
	Writable        // writes reach Source
	Layered         // writes go to Layer, and Source stays as it is
)

// A Mount shows one host file or folder inside.
type Mount struct {
	Source, Target string
	Access         Access
	Layer          string // holds upper/ and work/
	Owned          bool   // the caller's own files: under root, the workload owns them
	Ours           bool   // Source is in Cordon's state, so its owner may be changed
	Private        bool   // whatever blocks a mount point in it may be moved aside
	Sockets        bool   // the host's sockets in it may be reached
	Seal           bool   // cut it off from the host's sockets and pipes even where Landlock could
	Optional       bool   // a convenience: leave it out if it cannot be mounted
	Passed         bool   // Source, then Layer, come as descriptors

	// Omit names entries of a ReadOnly folder, at any depth, that are left out. Other mounts may lie in their places.
	Omit []string

	// Staged marks a Writable mount whose Source is a private copy of the host's Target.
	Staged bool
	// Used is about how many bytes of disk Source takes at the start. If it is zero, Source is measured.
	Used int64
	// GitDir is the absolute common git directory of a Staged mount's repository.
	// Git is kept from giving that repository a worktree outside the Staged mounts.
	GitDir string
	// Parts makes a Layered mount show only these folders and regular files, which are
	// clean relative paths. Each covers a stub, an empty entry of the same type, in the
	// Writable mount that has the same Target and comes earlier. A part is shown for as
	// long as its stub is there, empty, with the modification time that it had at the start.
	Parts []string
}

// A Link is a symbolic link in the sandbox's root.
type Link struct{ Path, Target string }

// A File stands in for a file that a mount shows, for this run alone.
type File struct {
	Path       string
	Data       []byte
	Create     bool // show it even if there is no such file
	Executable bool
	Writable   bool // in place only: a mount point cannot be renamed over
}

// A Mask makes what a glob matches, starting at Base, unreadable or read-only.
type Mask struct {
	Base, Glob string
	Readable   bool
}

// Root describes everything that the workload can see.
type Root struct {
	Mounts []Mount
	Links  []Link
	Files  []File
	Masks  []Mask

	LateCovers bool // a Cover may follow
}

// Stream says what one of the workload's standard descriptors is.
type Stream uint8

// The kinds of stream.
const (
	Null Stream = iota
	Pipe
	Terminal
	SameAsStdout
)

// Waivers name the protections that the host may lack.
type Waivers struct{ Landlock, Seccomp, UnixSockets bool }

// Setup asks init to build the sandbox. Its descriptors are the passed mounts,
// then one cgroup.procs file for each of Cgroups.
type Setup struct {
	Root      Root
	UID, GID  int
	Shifted   bool     // init runs as the host's root and must become UID
	Commands  []string // nil: any
	Path      string   // where Commands are looked up
	Strict    bool     // no writes, sockets or new processes
	Waive     Waivers
	Streams   [3]Stream
	TempSize  int64
	Cgroups   int
	Processes int   // for RLIMIT_NPROC
	FileSize  int64 // for RLIMIT_FSIZE
	// DefaultProcesses is for RLIMIT_NPROC too, but is set just after the workload has started, which needs no ptrace.
	DefaultProcesses int
}

// Start asks init to start the workload.
type Start struct {
	Path       string // what to execute; empty: Argv[0], looked up in PATH
	Argv, Env  []string
	Dir        string
	Foreground bool
	TimeLimit  time.Duration // zero: none
	Frozen     bool          // hold it before its first instruction
}

// Signal asks init to signal the workload's process group, or everything.
type Signal struct {
	Signal     syscall.Signal
	All        bool
	Foreground bool // hand it the terminal first
}

// Socket asks init for a new TCP socket in the sandbox's network.
type Socket struct{ IPv6 bool }

// Freeze asks init to hold every process still, or to let them go on.
type Freeze struct {
	Thaw    bool
	Refresh bool   // neither: have the staged trees forget what they know of their layers
	Cover   *Cover // neither: lay this over a file
}

// A Cover is a read-only file that takes the place of another in mid-run.
type Cover struct {
	Path string
	Data []byte
	Hide bool // make it unreadable instead
}

// A Request is one message to init. Exactly one field is set.
type Request struct {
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
	Master  // of the pseudo-terminal
	Proc    // the sandbox's /proc
	Temp    // the file system behind /tmp and /dev/shm
	Mounts  // its mount namespace: the supervisor need not wait for the unmounting to see init end
	Notices // NoticesPath, for appending
	DNSDatagrams
	DNSStreams
	Streams4 // all outgoing TCP, or the proxy's listener
	Streams6
	Datagrams4
	Datagrams6
	Raw4 // for answering datagrams in another address's name
	Raw6
)

// Ready says what is in force. Its descriptors are named by Roles.
type Ready struct {
	Roles       []Role
	LandlockABI int // zero: none
	Seccomp     bool
	SocketGuard string // what keeps a readable folder's sockets out of reach, if anything
	NoRedirect  string // why connections are not redirected
	NoRepair    string // why folders of a layered mount cannot be renamed
	Skipped     []string
}

// A Failure is an error in init.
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

// The Steps that the supervisor tells apart.
const (
	StepExec    = "execute"          // the command itself could not be executed
	StepOverlay = "stage by overlay" // a copy would serve
)

// Kind says what a Reply is.
type Kind uint8

// The kinds of reply.
const (
	Failed Kind = iota
	IsReady
	Started
	Stopped    // by the signal in Code
	Exited     // with the status in Code, and everything else has ended too
	SocketMade // or not, if it has no descriptor
	FreezeDone // or not, if it has a Failure
)

// A Reply is one message from init.
type Reply struct {
	Kind     Kind
	Code     int
	TimedOut bool
	// TaskBound, with Started, is the RLIMIT_NPROC that stands for limits.processes. It includes init's threads.
	TaskBound   int
	AtTaskBound bool // with Exited: the workload failed with that many
	Ready       *Ready
	Failure     *Failure
}
