package envd

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/sandbox/guest/ops"
)

func processMethod(name string) method {
	switch name {
	case "Start":
		return serverStream(start)
	case "Connect":
		return serverStream(connect)
	case "List":
		return unary(listProcesses)
	case "SendInput":
		return unary(sendInput)
	case "StreamInput":
		return method{streamType, streamInput}
	case "CloseStdin":
		return unary(closeInput)
	case "SendSignal":
		return unary(sendSignal)
	case "Update":
		return unary(resize)
	}
	return method{}
}

type command struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct{ Size ops.Size }

func (t *terminal) size() *ops.Size {
	if t == nil {
		return nil
	}
	return &t.Size
}

type startRequest struct {
	Process command
	PTY     *terminal
	Tag     string
	Stdin   *bool // open, unless it is false
}

// A processRequest is that of any method on a process that runs.
type processRequest struct {
	Process struct {
		PID uint32
		Tag string
	}
	Input  struct{ Stdin, PTY []byte }
	Signal json.RawMessage
	PTY    *terminal
}

func (r processRequest) op(name string) guest.Op {
	return guest.Op{Name: name, PID: int(r.Process.PID), Tag: r.Process.Tag}
}

// start leaves the time-out to the guest, which kills the process then, even if the client has gone.
func start(x *exchange, r startRequest) error {
	timeout, _ := x.timeout()
	return x.relay(guest.Op{
		Name: ops.ProcessStart, Argv: append([]string{r.Process.Cmd}, r.Process.Args...), Env: r.Process.Envs, Dir: r.Process.Cwd,
		Stdin: r.Stdin == nil || *r.Stdin, Terminal: r.PTY.size(), Tag: r.Tag, Timeout: timeout,
	}, processEvent("keepalive", empty{}), translateProcess)
}

func connect(x *exchange, r processRequest) error {
	return x.timed(func() error {
		return x.relay(r.op(ops.ProcessConnect), processEvent("keepalive", empty{}), translateProcess)
	})
}

func processEvent(kind string, event any) any {
	return map[string]any{"event": map[string]any{kind: event}}
}

func translateProcess(e ops.Event) (any, error) {
	switch {
	case e.Kind == ops.Stdout:
		return processEvent("data", map[string][]byte{"stdout": e.Data}), nil
	case e.Kind == ops.Stderr:
		return processEvent("data", map[string][]byte{"stderr": e.Data}), nil
	case e.Kind == ops.Terminal:
		return processEvent("data", map[string][]byte{"pty": e.Data}), nil
	case e.PID > 0:
		return processEvent("start", map[string]int{"pid": e.PID}), nil
	case e.Exit == nil:
		return nil, errNonsense
	case e.Exit.Late:
		return nil, tooLate("the process reached its time-out, and was killed")
	}
	status := fmt.Sprint("exit status ", e.Exit.Code)
	if e.Exit.Signal != 0 {
		status = fmt.Sprint("signal: ", syscall.Signal(e.Exit.Signal))
	}
	end := map[string]any{"exitCode": e.Exit.Code, "exited": e.Exit.Signal == 0, "status": status}
	if e.Exit.Code != 0 {
		end["error"] = status
	}
	return processEvent("end", end), nil
}

func listProcesses(x *exchange, _ empty) (any, error) {
	return x.list(guest.Op{Name: ops.ProcessList}, "processes", func(e ops.Event) (any, error) {
		p := e.Process
		if p == nil || len(p.Argv) == 0 {
			return nil, errNonsense
		}
		return struct {
			Config command `json:"config"`
			PID    int     `json:"pid"`
			Tag    string  `json:"tag,omitempty"`
		}{command{p.Argv[0], p.Argv[1:], p.Env, p.Dir}, p.PID, p.Tag}, nil
	})
}

func sendInput(x *exchange, r processRequest) (any, error) {
	_, err := x.feed(r.op(ops.ProcessInput), bytes.NewReader(append(r.Input.Stdin, r.Input.PTY...)))
	return empty{}, err
}

// streamInput makes an op of each piece, so that an idle stream keeps no other writer from the process.
func streamInput(x *exchange) error {
	for target := (*processRequest)(nil); ; {
		var r struct{ Start, Data *processRequest }
		err := x.receive(&r)
		switch {
		case errors.Is(err, io.EOF):
			return cmp.Or(x.send(empty{}), x.sendEnvelope(endOfStream, empty{}))
		case err != nil:
			return err
		case r.Start != nil:
			target = r.Start
		case r.Data != nil && target == nil:
			return invalid("the stream must name its process before it sends data")
		case r.Data != nil:
			target.Input = r.Data.Input
			if _, err := sendInput(x, *target); err != nil {
				return err
			}
		}
	}
}

func closeInput(x *exchange, r processRequest) (any, error) {
	_, err := x.do(r.op(ops.ProcessClose))
	return empty{}, err
}

// sendSignal takes the two signals that the protocol names, and any other by its number.
func sendSignal(x *exchange, r processRequest) (any, error) {
	op := r.op(ops.ProcessSignal)
	switch string(r.Signal) {
	case `"SIGNAL_SIGKILL"`:
		op.Signal = int(syscall.SIGKILL)
	case `"SIGNAL_SIGTERM"`:
		op.Signal = int(syscall.SIGTERM)
	default:
		if err := json.Unmarshal(r.Signal, &op.Signal); err != nil {
			return nil, invalid("the signal must be SIGNAL_SIGKILL, SIGNAL_SIGTERM or a number")
		}
	}
	_, err := x.do(op)
	return empty{}, err
}

func resize(x *exchange, r processRequest) (any, error) {
	op := r.op(ops.ProcessResize)
	op.Terminal = r.PTY.size()
	_, err := x.do(op)
	return empty{}, err
}
