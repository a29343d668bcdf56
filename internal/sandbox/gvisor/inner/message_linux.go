// Package inner is Cordon's first process on gVisor's kernel, the guest. It starts the workload's
// processes as the supervisor asks, and says how they end.
//
// The workload can end or stall it, so nothing that protects the host depends on it: freezing,
// killing and the time limit are done from outside, and its replies are claims.
// Importing the package makes a binary able to act as the guest.
package inner

import (
	"syscall"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// Path is where the sandbox shows this binary. With that as its argument zero, it acts as the guest.
const Path = "/.cordon/guest-init"

// Terms hold for every process that a guest starts.
type Terms struct {
	UID, GID  int
	AsRoot    bool
	Umask     int
	Commands  []string // nil: any
	Path      string   // where Commands are looked up
	Strict    bool
	Observe   bool
	Processes int
	FileSize  int64
}

// Start asks for a process. It comes with a descriptor for each stream that is a Pipe.
// A Terminal is the guest's own.
type Start struct {
	sandbox.Command
	Streams [3]sandbox.Stream
	Leads   bool // it is a job in the guest's session, and the guest ends with it
	Check   bool // only say whether it could start
}

// Signal asks for a signal to a process's group.
type Signal struct {
	Signal     syscall.Signal
	Foreground bool // hand it the terminal first
	End        bool // in place of those: end it with its session
}

// A Request is one message to a guest. Exactly one pointer is set. Terms come first, with
// a pipe for executions if they have Observe, and then for the first guest the pipe of init's messages.
type Request struct {
	Process int
	Terms   *Terms
	Start   *Start
	Signal  *Signal
}

// Kind says what a Reply is.
type Kind uint8

// The kinds of reply.
const (
	Failed  Kind = iota
	Ready        // to Terms
	Started      // or could, for a Check
	Stopped      // by the signal in Code
	Exited       // with the status in Code
)

// A Reply is one message from a guest.
type Reply struct {
	Kind        Kind
	Process     int
	Code        int
	AtTaskBound bool // with Exited: it failed while all of Terms.Processes were in use
	Traces      bool // with Ready: it can report executions
	Failure     *sandbox.Failure
}
