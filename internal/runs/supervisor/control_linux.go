package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage/apply"
)

func (x *Run) listen(ctx context.Context) {
	var listener *net.UnixListener
	err := changes.AtSocket(x.state, x.row.ID, func(name string) (err error) {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: name})
		return err
	})
	if err != nil {
		x.tellUser("diff, apply, sync, rewind, allow and exec will not work until this run ends: "+err.Error(), false)
		return
	}
	listener.SetUnlinkOnClose(false) // its name has lapsed; it goes with the claim
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for ctx.Err() == nil {
		if conn, err := listener.AcceptUnix(); err == nil {
			x.services.Go(func() { x.serveControl(ctx, conn) })
		} else {
			wait.For(ctx, 10*time.Millisecond)
		}
	}
}

func (x *Run) serveControl(ctx context.Context, conn *net.UnixConn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.CloseRead() })()
	var o changes.ControlRequest
	if json.NewDecoder(io.LimitReader(conn, 4<<20)).Decode(&o) != nil {
		return
	}
	answer := func(r changes.ControlReply, err error) {
		if input, ok := errors.AsType[*statedir.InputError](err); ok {
			r.Input, r.Hint = true, input.Hint
		} else if state, ok := errors.AsType[*statedir.StateError](err); ok {
			r.Hint = state.Hint
		} else if refusal, ok := errors.AsType[*gate.Refusal](err); ok {
			r.Hint = refusal.Decision.Fix
		}
		if err != nil {
			r.Error = x.secrets.Conceal(err.Error())
		}
		_ = json.NewEncoder(conn).Encode(r)
	}
	var r changes.ControlReply
	var err error
	switch {
	case o.Allow != "":
		err = x.allow(o.Allow, o.By)
	case o.Publish != 0:
		r.Published, err = publisher{x}.inMidRun(o.Publish, o.By)
	case o.Exec != nil:
		v := &visit{run: x, conn: conn, orders: json.NewDecoder(conn)}
		if err = v.enter(o.Exec, o.By, func() { answer(r, nil) }); err == nil {
			answer(r, nil)
			r.Exit, err = v.attend()
		}
		errors.As(err, &r.NotRun)
	case o.Revision != nil:
		err = x.whileFrozen(func(func()) (err error) {
			r.Revised, err = o.Revision.CarryOut(x.row.ID, x.staged, x.log, o.By)
			return errors.Join(err, x.box.Refresh(), x.noteCheckpoints(o.By))
		})
	case o.Lend:
		err = x.whileFrozen(func(thaw func()) error { return x.lend(conn, func() { answer(r, nil) }, thaw) })
	}
	answer(r, err)
}

// whileFrozen gives f the stage, with no process of the workload running until f returns or calls thaw.
func (x *Run) whileFrozen(f func(thaw func()) error) (err error) {
	if x.staged == nil {
		return &statedir.StateError{Msg: "run " + x.row.ID + " stages nothing, as its workspace is " + string(x.Contract.Files.Workspace)}
	}
	x.staging.Lock()
	defer x.staging.Unlock()
	thaw, err := x.freeze()
	if err != nil {
		return err
	}
	defer thaw()
	x.armSearch(x.staged)
	return f(thaw)
}

// freeze returns a thaw that may be called more than once.
func (x *Run) freeze() (thaw func(), err error) {
	thaw = sync.OnceFunc(func() { _ = x.box.Thaw() }) // it fails only if the sandbox has ended
	if err := x.box.Freeze(); err != nil {
		thaw()
		return nil, fmt.Errorf("freeze the run: %w", err)
	}
	return thaw, nil
}

// lend lets the other end open the stage, until it closes the connection. The run goes on meanwhile.
func (x *Run) lend(conn *net.UnixConn, ready, thaw func()) error {
	if err := apply.Lend(x.staged, thaw); err != nil {
		return fmt.Errorf("work out the changes: %w", err)
	}
	x.commands.Flush() // before what the borrower puts on record
	_ = x.log.Flush()  // a failure shows at Close
	ready()
	_, _ = io.Copy(io.Discard, conn)
	err := apply.Reclaim(x.staged, func(r apply.Recovered) error {
		return changes.NoteRecovery(x.state, r, func(text string) { x.tellUser(text, false) })
	})
	x.recorded = changes.LastCheckpoint(x.staged) // the borrower puts its own on record
	return err
}
