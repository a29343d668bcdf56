package wire

import (
	"bufio"
	"encoding/binary"
	"io"
	"reflect"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// execution is a sandbox.Execution in types that can be encoded.
type execution struct {
	Nanos        int64
	Argv         []string
	Dir          string
	Cut, Further bool
}

// ExecutionsPipeSize is how much of that stream can wait to be read.
const ExecutionsPipeSize = 256 << 10

// maxExecution has room for the longest argument that the kernel takes, after sandbox.MaxObserved of others.
const maxExecution = 256 << 10

// AppendExecution adds one to a stream.
func AppendExecution(b []byte, e sandbox.Execution) []byte {
	start := len(b)
	b = appendValue(append(b, 0, 0, 0, 0), reflect.ValueOf(execution{e.Time.UnixNano(), e.Argv, e.Dir, e.Cut, e.Further}))
	binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start-4))
	return b
}

// ReadExecution takes the next from a stream.
func ReadExecution(from *bufio.Reader) (sandbox.Execution, error) {
	var header [4]byte
	if _, err := io.ReadFull(from, header[:]); err != nil {
		return sandbox.Execution{}, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > maxExecution {
		return sandbox.Execution{}, errMalformed
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(from, body); err != nil {
		return sandbox.Execution{}, err
	}
	e, err := decode[execution](body)
	return sandbox.Execution{Time: time.Unix(0, e.Nanos), Argv: e.Argv, Dir: e.Dir, Cut: e.Cut, Further: e.Further}, err
}

// SplitArguments reads a cmdline from /proc. It gives only whole ones, as half a secret would not be recognised.
func SplitArguments(line string) (argv []string, cut bool) {
	for size := 0; line != "" && size < sandbox.MaxObserved; {
		argument, rest, whole := strings.Cut(line, "\x00")
		if !whole {
			break
		}
		argv, line, size = append(argv, argument), rest, size+len(argument)+1
	}
	return argv, line != ""
}
