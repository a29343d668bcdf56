// Package ops is the part of a guest that serves programs: processes and files, with any bytes, streamed.
// Each call is one connection to Port, so a slow reader slows only its own call.
//
// It starts serving while the binary is still being initialised, and holds the rest of that work back until a model's
// tool is called. So it must import nothing that Go initialises late, such as path/filepath, regexp or net.
package ops

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"strings"
	"time"
)

// Name is the argument zero that makes the binary a guest.
const Name = "cordon-hand"

// Port is where a guest listens, on the sandbox's 127.0.0.1.
const Port = 49983

// PlacesVariable names the variable that maps usual paths to real ones, as a JSON object, in a sandbox without mounts.
const PlacesVariable = "CORDON_PLACES"

// NoShell is the failure of a command under a contract that lets no shell run.
const NoShell = "no shell may run: the contract's commands lists neither bash nor sh"

// Limits of one sandbox.
const (
	MaxCalls     = 512      // in flight
	MaxProcesses = 256      // started by ProcessStart, and not yet ended
	MaxWatchers  = 32       // of both kinds
	MaxWatched   = 10_000   // folders under one watcher
	MaxQueued    = 10_000   // changes that a polled watcher holds
	MaxFile      = 16 << 30 // bytes written by one call
	MaxMetadata  = 4 << 10  // bytes of one file's keys and values
	MaxArgument  = 128 << 10
)

// The names of ops, with the events that answer each.
const (
	ProcessStart   = "process.start"   // PID, then output, then Exit
	ProcessConnect = "process.connect" // the same, from now on
	ProcessList    = "process.list"    // each Process
	ProcessInput   = "process.input"   // takes data
	ProcessClose   = "process.close_input"
	ProcessSignal  = "process.signal"
	ProcessResize  = "process.resize"
	FileRead       = "file.read"  // Entry with Span, then data
	FileWrite      = "file.write" // takes data; Entry
	FileStat       = "file.stat"  // Entry
	FileList       = "file.list"  // each Entry
	FileMakeDir    = "file.mkdir" // Entry
	FileMove       = "file.move"  // Entry
	FileRemove     = "file.remove"
	FileWatch      = "file.watch"     // an empty event once it watches, then each Change
	WatcherCreate  = "watcher.create" // Watcher
	WatcherPoll    = "watcher.poll"   // each Change since the last poll
	WatcherRemove  = "watcher.remove"
)

// An Op is one call. A relative path, or one that begins with ~, starts at $HOME.
type Op struct {
	Name string

	Argv     []string          `json:",omitempty"`
	Env      map[string]string `json:",omitempty"` // over the guest's own
	Dir      string            `json:",omitempty"`
	Stdin    bool              `json:",omitempty"` // otherwise the input is empty
	Terminal *Size             `json:",omitempty"`
	Timeout  time.Duration     `json:",omitempty"` // until the process is killed; zero is never
	PID      int               `json:",omitempty"`
	Tag      string            `json:",omitempty"` // names a new process, or finds one where PID is zero
	Signal   int               `json:",omitempty"`

	Path, To           string            `json:",omitempty"`
	Offset, Length     int64             `json:",omitempty"` // a negative offset counts from the end; no length is all
	Metadata           map[string]string `json:",omitempty"`
	Depth              int               `json:",omitempty"`
	Recursive, Entries bool              `json:",omitempty"`
	Watcher            string            `json:",omitempty"`
}

// Size is a terminal's.
type Size struct{ Cols, Rows uint16 }

// Reads reports whether the op changes nothing and starts nothing.
func (o Op) Reads() bool {
	switch o.Name {
	case ProcessConnect, ProcessList, FileRead, FileStat, FileList, FileWatch, WatcherCreate, WatcherPoll, WatcherRemove:
		return true
	}
	return false
}

// Concealed returns a copy whose arguments and variables have passed through conceal.
func (o Op) Concealed(conceal func(string) string) Op {
	argv, env := o.Argv, o.Env
	o.Argv, o.Env = nil, make(map[string]string, len(env))
	for _, word := range argv {
		o.Argv = append(o.Argv, conceal(word))
	}
	for name, value := range env {
		o.Env[name] = conceal(value)
	}
	return o
}

// Describe returns what the log keeps of the op: no contents, and no variable's value.
func (o Op) Describe(conceal func(string) string) map[string]any {
	whole, _ := json.Marshal(o.Concealed(conceal))
	detail := map[string]any{"input": fmt.Sprintf("sha256:%x", sha256.Sum256(whole))}
	command := strings.Join(o.Argv, " ")
	if rest, ok := loginCommand(o.Argv); ok && len(rest) == 1 {
		command = rest[0]
	}
	for name, value := range map[string]string{"command": command, "path": o.Path, "to": o.To} {
		if value != "" {
			detail[name] = fmt.Sprintf("%.2000s", conceal(value))
		}
	}
	for name, value := range map[string]int{"pid": o.PID, "signal": o.Signal} {
		if value != 0 {
			detail[name] = value
		}
	}
	return detail
}

// An Event is one part of an answer.
type Event struct {
	Kind Kind   `json:"-"` // Message, or what Data is
	Data []byte `json:"-"`

	PID     int      `json:",omitempty"`
	Exit    *Exit    `json:",omitempty"`
	Process *Process `json:",omitempty"`
	Entry   *Entry   `json:",omitempty"`
	Span    *Span    `json:",omitempty"`
	Change  *Change  `json:",omitempty"`
	Watcher string   `json:",omitempty"`
}

// An Exit is how a process ended.
type Exit struct {
	Code, Signal int
	Late         bool // it was killed at its time-out
}

// A Process is one that still runs, as it was asked for.
type Process struct {
	PID      int
	Argv     []string
	Env      map[string]string
	Dir, Tag string
}

// An Entry describes a file. For a link that leads somewhere, Mode is that of its target.
type Entry struct {
	Path, Owner, Group string
	Mode               fs.FileMode
	Size               int64
	Modified           time.Time
	Target             string            `json:",omitempty"`
	Metadata           map[string]string `json:",omitempty"`
}

// A Span is the part of a file that follows. A negative length is unknown.
type Span struct{ Offset, Length int64 }

// A Change is what a watcher saw.
type Change struct {
	Name  string // from the watched folder
	Type  string // create, write, remove, rename or chmod
	Entry *Entry `json:",omitempty"`
}

// A Cause is a kind of Failure.
type Cause string

// The causes.
const (
	NotFound Cause = "not_found"
	Exists   Cause = "exists"
	Invalid  Cause = "invalid"
	Denied   Cause = "denied"
	Full     Cause = "full"
	TooMany  Cause = "too_many"
	Other    Cause = "other"
)

// A Failure ends a call that the guest could not carry out.
type Failure struct {
	Cause   Cause
	Message string
}

func (f *Failure) Error() string { return f.Message }

// Fail returns a Failure.
func Fail(cause Cause, format string, args ...any) error {
	return &Failure{cause, fmt.Sprintf(format, args...)}
}
