package cordon

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"syscall"
	"time"
)

const (
	processService = "/process.Process/"
	inputPiece     = 1 << 20
)

// A Command is a program to start in a sandbox.
type Command struct {
	Args []string // the program and its arguments; see Shell
	Dir  string   // by default the home
	Env  map[string]string
	// Input keeps standard input open for Process.Write. Otherwise it is empty.
	Input bool
	// Terminal, unless it is zero, gives the process one of that size. All output then goes to Stdout.
	Terminal TerminalSize
	// Timeout, unless it is zero, has the sandbox kill the process then, even if its caller has gone.
	Timeout time.Duration
	// Stdout and Stderr receive the output as it comes, from one other goroutine. A slow one slows the process.
	Stdout, Stderr io.Writer
}

// Shell returns the Args that run a command line in a login shell.
func Shell(line string) []string { return []string{"/bin/bash", "-l", "-c", line} }

// A TerminalSize is in characters.
type TerminalSize struct {
	Cols uint16 `json:"cols"`
	Rows uint16 `json:"rows"`
}

// A Process is one that was started in a sandbox. It is safe for concurrent use.
type Process struct {
	sandbox *Sandbox
	pid     int
	ended   chan struct{}
	code    int // this and err are set before ended is closed
	err     error
}

// ProcessInfo describes a process that runs.
type ProcessInfo struct {
	PID  int
	Args []string
	Dir  string
}

type processMessage struct {
	Event struct {
		Start struct{ PID int }
		Data  struct{ Stdout, Stderr, PTY []byte }
		End   *struct{ ExitCode int }
	}
}

// Run starts a command and waits for its end. An exit code other than zero is no error.
func (s *Sandbox) Run(ctx context.Context, c Command) (exitCode int, err error) {
	p, err := s.Start(ctx, c)
	if err != nil {
		return -1, err
	}
	return p.Wait()
}

// Start starts a command. When ctx ends, its output is no longer followed, but the process runs on.
func (s *Sandbox) Start(ctx context.Context, c Command) (*Process, error) {
	if len(c.Args) == 0 {
		return nil, errors.New("the command has no Args")
	} else if err := needText(c.Env, append(slices.Clone(c.Args), c.Dir)...); err != nil {
		return nil, err
	}
	request := map[string]any{"process": map[string]any{"cmd": c.Args[0], "args": c.Args[1:], "envs": c.Env, "cwd": c.Dir}, "stdin": c.Input}
	if c.Terminal != (TerminalSize{}) {
		request["pty"] = map[string]any{"size": c.Terminal}
	}
	return s.follow(ctx, "Start", c, request)
}

// Attach follows a process that runs, and passes on its output from now on.
func (s *Sandbox) Attach(ctx context.Context, pid int, stdout, stderr io.Writer) (*Process, error) {
	return s.follow(ctx, "Connect", Command{Stdout: stdout, Stderr: stderr}, map[string]any{"process": map[string]int{"pid": pid}})
}

func (s *Sandbox) follow(ctx context.Context, method string, c Command, request any) (*Process, error) {
	var first processMessage
	messages, err := s.openStream(ctx, processService+method, c.Timeout, request, &first)
	if err != nil {
		return nil, err
	}
	p := &Process{sandbox: s, pid: first.Event.Start.PID, ended: make(chan struct{})}
	go func() {
		defer close(p.ended)
		defer messages.Close()
		p.code, p.err = copyOutput(messages, c.Stdout, c.Stderr)
	}()
	return p, nil
}

func copyOutput(messages stream, stdout, stderr io.Writer) (exitCode int, err error) {
	for {
		var m processMessage
		if err := messages.next(&m); err != nil {
			return -1, unexpected(err)
		} else if m.Event.End != nil {
			_ = messages.next(new(processMessage)) // which frees the connection
			return m.Event.End.ExitCode, nil
		}
		data := m.Event.Data
		if err := cmp.Or(pass(stdout, data.Stdout), pass(stdout, data.PTY), pass(stderr, data.Stderr)); err != nil {
			return -1, err
		}
	}
}

func pass(to io.Writer, data []byte) (err error) {
	if to != nil && len(data) > 0 {
		_, err = to.Write(data)
	}
	return err
}

// Processes lists those that Start began and that still run.
func (s *Sandbox) Processes(ctx context.Context) (list []ProcessInfo, err error) {
	var answer struct {
		Processes []struct {
			PID    int
			Config struct {
				Cmd, Cwd string
				Args     []string
			}
		}
	}
	err = s.rpc(ctx, processService+"List", struct{}{}, &answer)
	for _, p := range answer.Processes {
		list = append(list, ProcessInfo{p.PID, append([]string{p.Config.Cmd}, p.Config.Args...), p.Config.Cwd})
	}
	return list, err
}

// PID returns what Sandbox.Attach takes.
func (p *Process) PID() int { return p.pid }

// Wait returns once all output has been passed on. After a signal, the code is 128 and its number.
// With an error it is -1: the process reached its Timeout, or its end was not seen.
func (p *Process) Wait() (exitCode int, err error) {
	<-p.ended
	return p.code, p.err
}

func (p *Process) call(ctx context.Context, method string, request map[string]any) error {
	request["process"] = map[string]int{"pid": p.pid}
	return p.sandbox.rpc(ctx, processService+method, request, nil)
}

// Write sends bytes to the process's standard input or terminal.
func (p *Process) Write(ctx context.Context, data []byte) error {
	for piece := range slices.Chunk(data, inputPiece) {
		if err := p.call(ctx, "SendInput", map[string]any{"input": map[string][]byte{"stdin": piece}}); err != nil {
			return err
		}
	}
	return nil
}

// CloseInput ends the standard input. To a terminal, write Ctrl+D instead.
func (p *Process) CloseInput(ctx context.Context) error {
	return p.call(ctx, "CloseStdin", map[string]any{})
}

// Signal sends a signal, by its number on Linux, to the process and its group.
func (p *Process) Signal(ctx context.Context, signal syscall.Signal) error {
	return p.call(ctx, "SendSignal", map[string]any{"signal": int(signal)})
}

// Resize changes the size of the process's terminal.
func (p *Process) Resize(ctx context.Context, size TerminalSize) error {
	return p.call(ctx, "Update", map[string]any{"pty": map[string]any{"size": size}})
}
