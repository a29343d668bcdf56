// Package monitor follows a gateway's events from another process, and pauses or revokes by rules.
//
// It is a client of the HTTP API and listens nowhere, so an agent has no way to instruct it. It assumes
// that the agent can reach neither its token nor its files. It acts after the fact: only a contract's
// budgets refuse the very action that goes over.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	// saveEvery bounds how much is read again after a crash. Nothing is lost by that.
	saveEvery = time.Second
	// retryAfter is the wait between attempts to reach the gateway.
	retryAfter = 250 * time.Millisecond
)

// A Monitor holds one gateway's runs to its rules.
type Monitor struct {
	Gateway   Gateway
	Rules     []Rule
	StateFile string
	Tell      func(text string) // hears of each stop, and of losing and finding the gateway

	state *state
	saved time.Time
	fault string // the last one that was told, unless the gateway has answered since
}

// Run watches until ctx ends or the gateway refuses its token. It outlasts any other failure.
func (m *Monitor) Run(ctx context.Context) (err error) {
	if m.state, err = loadState(m.StateFile); err != nil {
		return err
	}
	for first := true; ; first = false {
		err := m.watch(ctx, first)
		_, refused := errors.AsType[*gate.Refusal](err)
		switch {
		case errors.Is(err, errUnsaved):
			return err
		case refused:
			return errors.Join(err, m.saveIfBegun())
		case ctx.Err() != nil:
			return m.saveIfBegun()
		case errors.Is(err, context.DeadlineExceeded): // the client ends each stream in time, in case its peer is gone
		case m.fault != err.Error():
			m.fault = err.Error()
			m.Tell("nothing is watched until the gateway answers again: " + m.fault)
		}
		select {
		case <-ctx.Done():
		case <-time.After(retryAfter):
		}
	}
}

// errUnsaved ends a monitor that cannot write its state file at the start, which is a mistake in its set-up.
var errUnsaved = errors.New("the monitor could not go on after a restart")

// watch follows the feed for as long as one connection lasts.
func (m *Monitor) watch(ctx context.Context, first bool) error {
	end, err := m.Gateway.end(ctx)
	if err != nil {
		return err
	}
	if m.state != nil && after(m.state.Cursor, end) {
		m.Tell("the gateway's store has fewer events than were read from it, as after a restore; counting from now on")
		m.state = nil
	}
	if m.state == nil {
		m.state = &state{Cursor: end, Windows: map[string]*window{}}
	}
	if m.saved.IsZero() {
		if err := m.save(); err != nil {
			return fmt.Errorf("%w: %w", errUnsaved, err)
		}
	}
	if first || m.fault != "" {
		m.fault = ""
		m.Tell("watching from the cursor " + m.state.Cursor.String())
	}
	if err := m.settle(ctx); err != nil {
		return err
	}
	return m.Gateway.follow(ctx, m.state.Cursor, func(at store.Cursor, e *event) error {
		m.state.count(m.Rules, at, e)
		if len(m.state.Owed) > 0 || time.Since(m.saved) >= saveEvery {
			m.saveOrTell()
		}
		return m.settle(ctx)
	})
}

// settle carries out the stops that are owed. One that fails for now stays owed.
func (m *Monitor) settle(ctx context.Context) error {
	for len(m.state.Owed) > 0 {
		s := m.state.Owed[0]
		err := m.Gateway.carryOut(ctx, s)
		if refused, final := errors.AsType[*gate.Refusal](err); final && refused.Decision.Code != policy.Unauthenticated {
			m.Tell(fmt.Sprintf("could not %s %s, for %s: %v", s.Act, s.Subject.Name(), s.Subject.Reason, err))
		} else if err != nil {
			return err
		} else {
			m.Tell(fmt.Sprintf("%sd %s, for %s", s.Act, s.Subject.Name(), s.Subject.Reason))
		}
		m.state.Owed = m.state.Owed[1:]
		if end, err := m.Gateway.end(ctx); err == nil { // without it, the rest of the same burst may repeat the stop
			m.state.Windows[s.Window] = &window{Answered: end}
		}
		m.saveOrTell()
	}
	return nil
}

func (m *Monitor) save() error {
	m.saved = time.Now()
	return m.state.save(m.StateFile)
}

// saveOrTell lets the monitor go on with a full disk, as it still has all in memory.
func (m *Monitor) saveOrTell() {
	if err := m.save(); err != nil {
		m.Tell(err.Error())
	}
}

func (m *Monitor) saveIfBegun() error {
	if m.state == nil {
		return nil
	}
	return m.save()
}
