// Package guest is the workload of a disposable sandbox: it runs commands and
// handles files for a harness outside. Importing it makes a binary able to act as one.
//
// It is confined like any workload and holds no secret. What it starts can
// end it, so the supervisor takes each reply as a claim from inside.
package guest

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/sandbox/guest/ops"
)

// Name is the argument zero that makes the binary a guest, and Path is where a sandbox must show it.
const (
	Name = ops.Name
	Path = "/.cordon/hand"
)

// NoShell is the failure of a command under a contract that lets no shell run.
const NoShell = ops.NoShell

// BusyTool is no model's tool. Its Reply says whether a job or a process still runs.
const BusyTool = "busy"

// Bounds on one message, as JSON.
const (
	MaxRequest = 32 << 20
	MaxReply   = 1 << 20
)

// A Request asks for one call, or cancels the one with its ID.
type Request struct {
	ID     uint64
	Cancel bool `json:",omitempty"`
	Call
}

// A Reply answers the request with its ID. The first, with ID zero, says that the guest is ready.
type Reply struct {
	ID              uint64
	Output, Failure []byte
	Key             string `json:",omitempty"` // in the first: what Begin needs. Without one, Failure says why the guest cannot listen
	Exit            *int   `json:",omitempty"` // of a command or a job that has ended; after a signal, 128 and its number
	Busy            bool   `json:",omitempty"` // for BusyTool
}

// Write sends one message.
func Write[T Request | Reply](w io.Writer, message T) error {
	body, err := json.Marshal(message)
	if err == nil {
		_, err = w.Write(append(binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(body)), uint32(len(body))), body...))
	}
	return err
}

// Read receives one message of at most limit bytes.
func Read[T Request | Reply](r io.Reader, limit uint32) (message T, err error) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return message, err
	}
	size := binary.BigEndian.Uint32(head[:])
	if size > limit {
		return message, fmt.Errorf("a message of %d bytes is over the limit", size)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return message, err
	}
	return message, json.Unmarshal(body, &message)
}

// maxOutput is how many bytes one call returns, apart from notes.
const maxOutput = 32 << 10

// A clip keeps the start and the end of what is written to it. It is safe for concurrent use.
type clip struct {
	mu         sync.Mutex
	head, tail []byte
	total      int64
}

func (c *clip) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	room := min(len(p), maxOutput/2-len(c.head))
	c.head, c.tail, c.total = append(c.head, p[:room]...), append(c.tail, p[room:]...), c.total+int64(len(p))
	if len(c.tail) > 2*maxOutput {
		c.tail = append(c.tail[:0], c.tail[len(c.tail)-maxOutput/2:]...)
	}
	return len(p), nil
}

// take returns what has come since the last take.
func (c *clip) take() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	text, tail := c.head, c.tail[max(0, len(c.tail)-maxOutput/2):]
	if cut := c.total - int64(len(text)+len(tail)); cut > 0 {
		text = fmt.Appendf(text, "\n[%d of %d bytes cut here; ask for less, or go through a file]\n", cut, c.total)
	}
	c.head, c.tail, c.total = nil, nil, 0
	return append(text, tail...)
}

// Cut returns the start and the end of long output, with a note between them.
func Cut(output []byte) []byte {
	var c clip
	_, _ = c.Write(output)
	return c.take()
}

// Text makes bytes from a sandbox safe to show. It keeps tabs and line ends, and the
// invisible characters that ordinary files have: in emoji, in words and as a byte order mark.
func Text(raw []byte) string {
	lines := strings.Split(string(raw), "\r\n")
	for i, line := range lines {
		lines[i] = safetext.Text(line, "\n\t\u200c\u200d\ufe0e\ufe0f\ufeff")
	}
	return strings.Join(lines, "\r\n")
}
