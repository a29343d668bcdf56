package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/cordon-run/cordon/internal/sandbox/guest/ops"
)

// Port is where a guest listens for ops, on the sandbox's 127.0.0.1.
const Port = ops.Port

// PlacesVariable names the variable that maps usual paths to real ones, as a JSON object, in a sandbox without mounts.
const PlacesVariable = ops.PlacesVariable

// An Op is a program's call, on a process or a file.
type Op = ops.Op

// ErrBroken is in the error of a stream that ended before its answer did, or whose answer made no sense.
var ErrBroken = errors.New("the connection to the sandbox broke")

// A Stream is the outer end of one op. One goroutine may read while another writes, and any may close it.
type Stream struct {
	conn    io.ReadWriteCloser
	in, out []byte
}

// Begin sends an op, with the key from the guest's greeting, and does not wait. If it fails, it closes conn.
func Begin(conn io.ReadWriteCloser, key string, o Op) (*Stream, error) {
	frame, err := ops.Encode(ops.Message, o)
	if err == nil {
		_, err = conn.Write(append([]byte(key), frame...))
		err = broken(err)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &Stream{conn: conn}, nil
}

func broken(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrBroken, err.Error()) // an io.EOF in it would pass for the end
}

// Next returns the next event, whose Data is good until the next call. After the last one its error
// is io.EOF, or the *ops.Failure that the guest reported.
func (s *Stream) Next() (e ops.Event, err error) {
	e.Kind, s.in, err = ops.ReadFrame(s.conn, s.in)
	if err != nil {
		return ops.Event{}, broken(err)
	}
	switch e.Kind {
	case ops.Done:
		return e, io.EOF
	case ops.Failed:
		var f ops.Failure
		if err := json.Unmarshal(s.in, &f); err != nil {
			return e, broken(err)
		}
		return e, ops.Fail(f.Cause, "%s", Text(fmt.Appendf(nil, "%.2000s", f.Message)))
	case ops.Message:
		err = json.Unmarshal(s.in, &e)
	case ops.Data, ops.Stdout, ops.Stderr, ops.Terminal:
		e.Data = s.in
	default:
		err = fmt.Errorf("a frame of the kind %d", e.Kind)
	}
	return e, broken(err)
}

// Size returns how many bytes the last event took.
func (s *Stream) Size() int { return len(s.in) }

// Write sends data to an op that takes some. If it fails, Next may know why.
func (s *Stream) Write(data []byte) (n int, err error) {
	for n < len(data) {
		piece := data[n:min(len(data), n+ops.MaxData)]
		s.out = append(append(s.out[:0], make([]byte, ops.HeadSize)...), piece...)
		if _, err := s.conn.Write(ops.Frame(ops.Data, s.out)); err != nil {
			return n, broken(err)
		}
		n += len(piece)
	}
	return n, nil
}

// Finish says that the data is whole. Without it, no file is written.
func (s *Stream) Finish() error {
	_, err := s.conn.Write(ops.Frame(ops.Done, make([]byte, ops.HeadSize)))
	return broken(err)
}

// Close ends the call. A process that it started runs on.
func (s *Stream) Close() error { return s.conn.Close() }
