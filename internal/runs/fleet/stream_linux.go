package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/sandbox/guest/ops"
)

// A Stream is a program's call that the gate has admitted.
type Stream struct {
	*guest.Stream
	run *guestRun
}

// Next is that of guest.Stream. If the sandbox's processes were ended, its error says why.
func (s Stream) Next() (ops.Event, error) {
	e, err := s.Stream.Next()
	if errors.Is(err, guest.ErrBroken) {
		select {
		case <-s.run.outputClosed:
			return e, fmt.Errorf("%w, since its processes ended: %s", guest.ErrBroken, s.run.end())
		case <-time.After(100 * time.Millisecond): // only this call was cut
		}
	}
	return e, err
}

// Ready starts the sandbox if need be, so that Open finds it in this process. It reports whether its user is root.
func (b *Sandbox) Ready(ctx context.Context, by Caller) (root bool, err error) {
	w, err := b.prepare(ctx, by, func(*contract.Contract) error { return b.checkTold() })
	if err != nil {
		if _, refused := errors.AsType[*gate.Refusal](err); refused && !isMoved(err) {
			b.refuse(ctx, by, "shell", err)
		}
		return false, err
	}
	return w.x.Contract.User == contract.Root, nil
}

// Open takes a program's call through the gate of a sandbox that is Ready. Each is something that its shell could do.
func (b *Sandbox) Open(ctx context.Context, by Caller, op guest.Op) (s Stream, err error) {
	defer b.touch()
	w := b.current()
	if w == nil {
		return s, errors.New("the sandbox has not been started")
	} else if w.greeting.Key == "" {
		return s, fmt.Errorf("the sandbox takes no such calls: %s", guest.Text(w.greeting.Failure))
	} else if !op.Reads() && op.Name != ops.ProcessSignal {
		if err := b.all.gateway.CheckNewWork(); err != nil {
			return s, err
		}
	}
	if op.Name == ops.ProcessStart {
		env := map[string]string{}
		maps.Copy(env, b.entry().Recipe.Env)
		maps.Copy(env, op.Env)
		op.Env = env
	}
	s.run = w
	_, err = w.x.Gate().Do(ctx, gate.Action{
		By: by.principal, Kind: gate.Execute{Contract: w.x.Contract, Tool: "shell"}, Resource: op.Name, Detail: w.withGrant(by, op.Describe(w.x.Conceal)),
		Act: func(_ context.Context, permit gate.Permit) (string, error) {
			conn, err := w.x.Dial(permit)
			if err == nil {
				s.Stream, err = guest.Begin(conn, w.greeting.Key, op.Concealed(w.x.Conceal))
			}
			return "", err
		},
	})
	if err != nil && s.Stream != nil {
		_ = s.Close()
	}
	return s, err
}

// ReadyToVisit is Ready for Visit. A loss of files is left for a program's call to hear of.
func (b *Sandbox) ReadyToVisit(ctx context.Context, by Caller) error {
	_, err := b.prepare(ctx, by, admitAny)
	return err
}

// Visit takes a connection to a port of the sandbox through the gate.
func (b *Sandbox) Visit(ctx context.Context, by Caller, port uint16) (net.Conn, error) {
	defer b.touch()
	w := b.current()
	if w == nil {
		return nil, errors.New("the sandbox has not been started")
	} else if by.visitor { // its owner asked for that
		by.principal = gate.Agent()
	}
	return w.x.Visit(ctx, by.principal, port)
}
