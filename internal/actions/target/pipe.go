package target

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
)

// A pipe is a link to a process, one JSON message a line.
type pipe struct {
	base
	process Process
	other   func(*message) (reply []byte) // gets what answers no request of ours
	writing chan struct{}                 // held while a line is written
	waiting sync.Map                      // *waiter by id

	closing sync.Once
	gone    chan struct{} // closed when the output ends
	told    chan struct{} // closed later, once why is set
	why     error
}

type waiter struct {
	reply    chan *message
	progress chan progress
}

func (b base) startPipe(ctx context.Context, other func(*message) []byte) (*pipe, error) {
	if b.Start == nil {
		return nil, errors.New("its command cannot be started here")
	}
	process, err := b.Start(ctx)
	if err != nil {
		return nil, fmt.Errorf("start its command: %w", err)
	}
	p := &pipe{
		base: b, process: process, other: other,
		writing: make(chan struct{}, 1), gone: make(chan struct{}), told: make(chan struct{}),
	}
	go p.read()
	return p, nil
}

func (p *pipe) read() {
	lines := bufio.NewScanner(p.process)
	lines.Buffer(make([]byte, 64<<10), maxAnswer)
	for lines.Scan() {
		p.take(p.redactor().Bytes(lines.Bytes()))
	}
	close(p.gone)
	p.close()
	p.why = errTooLarge
	if !errors.Is(lines.Err(), bufio.ErrTooLong) {
		p.why = fmt.Errorf("its command ended: %s", p.process.Why())
	}
	close(p.told)
}

func (p *pipe) take(line []byte) {
	m := new(message)
	if json.Unmarshal(line, m) != nil {
		return // many servers print a banner
	}
	if step, ok := m.asProgress(); ok {
		if w, ok := p.waiting.Load(step.Token); ok {
			select {
			case w.(*waiter).progress <- step:
			default:
			}
		}
	} else if id, _ := strconv.ParseInt(string(m.ID), 10, 64); m.Method == "" {
		if w, ok := p.waiting.LoadAndDelete(id); ok {
			w.(*waiter).reply <- m
		}
	} else if p.other != nil {
		notice(p, p.other(m)) // here, so that a change counts before any answer that follows it
	}
}

// send does not wait for the write, which a process can block for ever.
func (p *pipe) send(ctx context.Context, line []byte, proceed func() error) error {
	select {
	case p.writing <- struct{}{}:
	case <-p.gone:
		return p.ended()
	case <-ctx.Done():
		return ctx.Err()
	}
	err := errors.Join(ctx.Err(), p.ended())
	if err == nil && proceed != nil {
		err = proceed()
	}
	if err != nil {
		<-p.writing
		return err
	}
	go func() {
		if _, err := p.process.Write(line); err != nil {
			p.close()
		}
		<-p.writing
	}()
	return nil
}

func (p *pipe) tell(ctx context.Context, line []byte) error { return p.send(ctx, line, nil) }

func (p *pipe) listen(ctx context.Context, subscription *request) error {
	if subscription == nil {
		return nil
	}
	return p.tell(ctx, subscription.encode())
}

func (p *pipe) ask(ctx context.Context, r request) (*message, error) {
	w := &waiter{reply: make(chan *message, 1)}
	if r.progress != nil {
		w.progress = make(chan progress, 16)
	}
	p.waiting.Store(r.id, w)
	defer p.waiting.Delete(r.id)
	if err := p.send(ctx, r.encode(), r.proceed); err != nil {
		return nil, &NotSent{err}
	}
	for {
		select {
		case step := <-w.progress:
			r.progress(step.Progress, step.Total, step.Message)
		case m := <-w.reply:
			for len(w.progress) > 0 {
				step := <-w.progress
				r.progress(step.Progress, step.Total, step.Message)
			}
			return m, nil
		case <-p.told:
			if len(w.reply) == 0 {
				return nil, p.why
			}
		case <-ctx.Done():
			go func() { _ = p.send(context.WithoutCancel(ctx), cancellation(r.id), nil) }()
			return nil, ctx.Err()
		}
	}
}

func (p *pipe) ended() error {
	select {
	case <-p.gone:
		<-p.told
		return p.why
	default:
		return nil
	}
}

// abandon ends a process that failed to greet with err, and returns why it did.
func (p *pipe) abandon(err error) error {
	why := p.ended()
	p.close()
	if why == nil {
		<-p.told
		why = fmt.Errorf("%w; once it was stopped, %s", err, p.why.Error())
	}
	if c, ok := p.process.(Complainer); ok {
		c.Complain()
	}
	return why
}

func (p *pipe) close() { p.closing.Do(func() { _ = p.process.Close() }) }
