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
)

// Name is the argument zero that makes the binary a guest, and Path is where a sandbox must show it.
const (
	Name = "cordon-hand"
	Path = "/.cordon/hand"
)

// NoShell is the failure of a command under a contract that lets no shell run.
const NoShell = "no shell may run: the contract's commands lists neither bash nor sh"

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
