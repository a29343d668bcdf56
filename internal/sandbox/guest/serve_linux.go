package guest

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/guest/ops"
)

// Taking over here spares the guest the start-up work of the packages that only the supervisor needs.
// Package ops has sent the greeting, and waited for the first request.
func init() {
	if len(os.Args) == 1 && os.Args[0] == Name {
		os.Exit(serve())
	}
}

type server struct {
	shell

	mu      sync.Mutex // guards cancels, and standard output
	cancels map[uint64]context.CancelFunc
}

func serve() int {
	s := &server{cancels: map[uint64]context.CancelFunc{}}
	if s.open() != nil {
		return 1
	}
	for in := bufio.NewReader(os.Stdin); ; {
		r, err := Read[Request](in, MaxRequest)
		if err != nil {
			return 0
		}
		s.mu.Lock()
		if cancel := s.cancels[r.ID]; cancel != nil {
			cancel()
		} else if !r.Cancel {
			ctx, cancel := context.WithTimeout(context.Background(), r.Within())
			s.cancels[r.ID] = cancel
			go s.answer(ctx, r)
		}
		s.mu.Unlock()
	}
}

func (s *server) answer(ctx context.Context, r Request) {
	reply := Reply{ID: r.ID}
	var err error
	switch r.Tool {
	case BusyTool:
		reply.Busy = s.busy() || ops.Busy()
	case "shell":
		reply.Output, reply.Exit, err = s.run(ctx, r.Call)
	default:
		reply.Output, err = useFiles(ctx, r.Call)
	}
	if err != nil {
		reply.Failure = fmt.Appendf(nil, "%.2000s", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancels[r.ID]()
	delete(s.cancels, r.ID)
	_ = Write(os.Stdout, reply) // if the supervisor has gone, the next read says so
}

// moved lets a caller name the workspace's files by their usual paths, where the back end has them elsewhere.
func moved(path string) string {
	outside := os.Getenv(sandbox.OutsideDir)
	if rest, ok := strings.CutPrefix(path, outside); outside != "" && ok && (rest == "" || rest[0] == '/') {
		return os.Getenv("PWD") + rest
	}
	return path
}

func useFiles(ctx context.Context, c Call) ([]byte, error) {
	c.Path = moved(c.Path)
	switch c.Tool {
	case "read_file":
		return readFile(ctx, c)
	case "write_file":
		return writeFile(c)
	case "edit_file":
		return editFile(c)
	case "list_files":
		return listFiles(ctx, c)
	case "search":
		return search(ctx, c)
	}
	return nil, fmt.Errorf("there is no tool %q", c.Tool)
}
