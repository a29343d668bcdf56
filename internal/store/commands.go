package store

import (
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// The bounds of a run's record of commands.
const (
	maxCommandSize  = 8 << 10 // of one command's arguments, each with a byte for its end
	maxCommands     = 250_000
	maxCommandsSize = 64 << 20
)

// Commands share an event, so that a build's thousands cost few, until it is this large or this old.
// The first after a quiet spell is written sooner.
const (
	commandsEventSize  = 64 << 10
	commandsEventDelay = time.Second
	firstCommandsDelay = 100 * time.Millisecond
)

// Command returns c as the Log would store it: with no held secret and no credential, and only then cut to size.
func (l *Log) Command(c proof.Command) proof.Command {
	argv := make([]string, len(c.Argv))
	for i, word := range c.Argv {
		argv[i] = l.Conceal(word)
	}
	c.Argv, c.Dir = maskCommand(argv), l.Conceal(c.Dir)
	room := maxCommandSize
	for i, word := range c.Argv {
		if len(word) >= room {
			c.Argv, c.Cut = append(c.Argv[:i], strings.ToValidUTF8(word[:room], "")), true
			break
		}
		room -= len(word) + 1
	}
	return c
}

// A CommandRecorder puts in a run's log the programs that it executes. It is safe for concurrent use.
// If the log fails, that shows when the log is closed.
type CommandRecorder struct {
	log *Log

	mu          sync.Mutex // guards the rest
	waiting     proof.Commands
	waitingSize int
	timer       *time.Timer
	written     time.Time // the last event
	count, size int       // what there is still room for
	leftOut     int64
}

// RecordCommands begins a record, which the caller closes.
func (l *Log) RecordCommands() *CommandRecorder {
	return &CommandRecorder{log: l, count: maxCommands, size: maxCommandsSize}
}

// Add records a command, or only counts it once the record is full.
func (r *CommandRecorder) Add(c proof.Command) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.count <= 0 || r.size <= 0 {
		r.leftOut++
		if r.leftOut == 1 {
			r.waiting.Full = true
			r.write()
		}
		return
	}
	c = r.log.Command(c)
	size := len(c.Dir) + 64 // about what the time and the keys take
	for _, word := range c.Argv {
		size += len(word) + 3
	}
	r.waiting.List, r.waitingSize = append(r.waiting.List, c), r.waitingSize+size
	r.count, r.size = r.count-1, r.size-size
	if r.waitingSize >= commandsEventSize {
		r.write()
	} else if r.timer == nil {
		r.timer = time.AfterFunc(max(firstCommandsDelay, commandsEventDelay-time.Since(r.written)), r.Flush)
	}
}

// Flush hands the log what waits, so that it comes before the next event. It does nothing for a nil recorder.
func (r *CommandRecorder) Flush() {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.write()
	}
}

// Close hands the log what still waits, and the number of commands for which there was no room.
func (r *CommandRecorder) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting.LeftOut = r.leftOut
	r.write()
}

// write needs the lock.
func (r *CommandRecorder) write() {
	if r.timer != nil {
		r.timer.Stop()
	}
	if e := r.waiting.Event(); len(e.Detail) > 0 {
		_ = r.log.Append(e)
		r.written = time.Now()
	}
	r.waiting, r.waitingSize, r.timer = proof.Commands{}, 0, nil
}
