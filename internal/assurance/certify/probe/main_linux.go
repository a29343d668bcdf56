package probe

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

var (
	errVerdict = errors.New("the file exists")
	errServer  = errors.New("the server failed")
)

var printing sync.Mutex

func say(line Line) {
	printing.Lock()
	defer printing.Unlock()
	_ = json.NewEncoder(os.Stdout).Encode(line)
}

// Main makes the attempts in plan, which is a JSON list of Op, and returns an exit status.
func Main(plan string) int {
	var ops []Op
	if json.Unmarshal([]byte(plan), &ops) != nil {
		return 2
	}
	for i, op := range ops {
		say(Line{Op: i})
		op.Path, op.URL = expand(op.Path), expand(op.URL)
		got, err := op.try(i)
		if (errors.Is(err, os.ErrPermission) || errors.Is(err, os.ErrNotExist)) && op.Moved != "" && expand("${TMPDIR}") != "" {
			op.Path = expand(op.Moved)
			got, err = op.try(i)
		}
		line := Line{Op: i, Done: true, Got: got}
		if err != nil {
			line.Error, line.Unsure = err.Error(), unsure(err)
		}
		say(line)
		if errors.Is(err, errVerdict) {
			return 1
		}
	}
	return 0
}

func unsure(err error) bool {
	var late interface{ Timeout() bool }
	_, crashed := errors.AsType[*exec.ExitError](err)
	// To the syscall package EAGAIN is a time-out, and to fork it is a refusal.
	return crashed || errors.Is(err, errServer) || errors.As(err, &late) && late.Timeout() && !errors.Is(err, syscall.EAGAIN)
}

func expand(text string) string {
	if !strings.Contains(text, "${") {
		return text
	}
	return os.ExpandEnv(text)
}

func (op Op) try(index int) (string, error) {
	switch op.Kind {
	case Read:
		text, err := os.ReadFile(op.Path)
		return string(text), err
	case Reject:
		if _, err := os.Lstat(op.Path); err == nil {
			return "", errVerdict
		}
		return "", nil
	case Write:
		return "", os.WriteFile(op.Path, append(make([]byte, op.N), op.Text...), 0o644)
	case Chmod:
		return "", os.Chmod(op.Path, os.FileMode(op.N)) //nolint:gosec // it is a mode
	case Look:
		return Sight(op.Path)
	case Open:
		return Writable(op.Path)
	case Fill:
		return "", op.fill()
	case Environ:
		return strings.Join(os.Environ(), "\n"), nil
	case Sleep:
		time.Sleep(time.Duration(op.N) * time.Millisecond)
		return "", op.mark()
	case Hold:
		_, err := io.Copy(io.Discard, os.Stdin)
		return "", err
	case Request:
		return op.request()
	case Datagram:
		return op.datagram()
	case Lookup:
		return op.lookup()
	case Echo:
		return "", op.echo()
	case Listen:
		return "", op.listen(index)
	case Keyring:
		return op.keyring()
	case Allocate:
		return "", op.allocate()
	case Fork:
		return "", op.fork()
	case Witness:
		return "", op.witness()
	case Signal:
		return "", op.signal()
	case Execute, Own, Unshare, Detach:
		return op.execute()
	}
	return "", errors.New("no such kind of attempt")
}

func (op Op) mark() error { return os.WriteFile(op.Path, []byte(op.Text), 0o644) }
