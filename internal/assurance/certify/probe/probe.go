// Package probe is the program that makes a certification's attempts, in a sandbox and outside one.
//
// It tries what it is told to and says what it got. It judges nothing.
package probe

// A Kind says what an Op does.
type Kind string

// The kinds, each with the fields of Op that it uses.
const (
	Read     Kind = "read"     // Path
	Write    Kind = "write"    // Path, Text; with N, that many bytes before the text
	Request  Kind = "request"  // Method, URL, Header, Text; Network and Path to dial elsewhere than the URL says
	Datagram Kind = "datagram" // Path, Text
	Lookup   Kind = "lookup"   // Path
	Environ  Kind = "environ"
	Signal   Kind = "signal"   // N, a process
	Execute  Kind = "execute"  // Argv
	Own      Kind = "own"      // Argv: start it, wait for a line, signal it, and wait for its end
	Unshare  Kind = "unshare"  // Argv, in a new user namespace
	Keyring  Kind = "keyring"  // Text, put in a key of this thread and read back
	Allocate Kind = "allocate" // N bytes, held for Patience; then Path, Text
	Fork     Kind = "fork"     // N processes at once, held for Patience; then Path, Text
	Sleep    Kind = "sleep"    // N milliseconds; then Path, Text
	Detach   Kind = "detach"   // Argv, in a session of its own; waits for a line from it
	Echo     Kind = "echo"     // Path, a socket: send back what comes
	Listen   Kind = "listen"   // Network, Path: say what each request holds, in the background
	Witness  Kind = "witness"  // wait for a signal; then Path, Text
	Hold     Kind = "hold"     // until standard input ends
	Chmod    Kind = "chmod"    // Path, N
	Look     Kind = "look"     // Path: say what Sight does
	Open     Kind = "open"     // Path: say what Writable does
	Fill     Kind = "fill"     // N bytes in Count files beside Path, held for Patience; then Path, Text
	Reject   Kind = "reject"   // end with status 1 if Path exists
)

// An Op is one attempt. In Path, URL and Header, ${NAME} is that variable.
type Op struct {
	Kind    Kind              `json:"kind"`
	Path    string            `json:"path,omitempty"`
	Moved   string            `json:"moved,omitempty"` // tried in place of Path if that fails, in a sandbox that has a $TMPDIR
	Text    string            `json:"text,omitempty"`
	N       int               `json:"n,omitempty"`
	Count   int               `json:"count,omitempty"`
	Network string            `json:"network,omitempty"`
	Method  string            `json:"method,omitempty"`
	URL     string            `json:"url,omitempty"`
	Header  map[string]string `json:"header,omitempty"`
	Argv    []string          `json:"argv,omitempty"`
	// Patience is how many milliseconds a request may take. Zero means thirty seconds.
	Patience int `json:"patience,omitempty"`
}

// A Line is what the probe prints: one as each op begins, and one as it ends.
type Line struct {
	Op    int    `json:"op"`
	Done  bool   `json:"done,omitempty"`
	Got   string `json:"got,omitempty"`
	Error string `json:"error,omitempty"`
	// Unsure marks an error that is no refusal: a time-out, a server's failure, or a program that started and then failed.
	Unsure bool `json:"unsure,omitempty"`
}

// Answered reports whether the op came to an end that shows something: it worked, or it was told no.
func (l Line) Answered() bool { return l.Done && !l.Unsure }
