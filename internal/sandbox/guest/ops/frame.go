package ops

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
)

// A call is the key, and then frames both ways: a Kind, a length of four bytes, and that many bytes.
const (
	KeySize    = 32
	HeadSize   = 5
	MaxMessage = 2 << 20
	MaxData    = 256<<10 - HeadSize
)

// A Kind says what a frame holds.
type Kind byte

// The kinds.
const (
	Message  Kind = 'm' // an Op or an Event, as JSON
	Data     Kind = 'd' // a file's bytes, or input
	Stdout   Kind = 'o'
	Stderr   Kind = 'e'
	Terminal Kind = 't'
	Done     Kind = 'z' // the data or the answer is whole
	Failed   Kind = 'f' // a Failure, as JSON
)

// Frame fills in the head of a frame whose body is already in place.
func Frame(kind Kind, frame []byte) []byte {
	frame[0] = byte(kind)
	binary.BigEndian.PutUint32(frame[1:], uint32(len(frame)-HeadSize))
	return frame
}

// Encode returns a frame with a value as JSON.
func Encode(kind Kind, value any) ([]byte, error) {
	body, err := json.Marshal(value)
	if err != nil {
		return nil, err
	} else if len(body) > MaxMessage {
		return nil, Fail(Invalid, "a message of %d bytes is over the limit of %d MiB", len(body), MaxMessage>>20)
	}
	return Frame(kind, append(make([]byte, HeadSize, HeadSize+len(body)), body...)), nil
}

// ReadFrame reads one frame, into buffer if that has room.
func ReadFrame(r io.Reader, buffer []byte) (Kind, []byte, error) {
	var head [HeadSize]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return 0, nil, err
	}
	kind, size := Kind(head[0]), binary.BigEndian.Uint32(head[1:])
	if size > MaxMessage || kind != Message && size > MaxData {
		return 0, nil, fmt.Errorf("a frame of %d bytes is over the limit", size)
	} else if int(size) > cap(buffer) {
		buffer = make([]byte, size)
	}
	_, err := io.ReadFull(r, buffer[:size])
	return kind, buffer[:size], err
}
