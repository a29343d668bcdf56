package target

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	steady     = 20 * time.Second // a process that lasted this long was in no crash loop
	firstPause = 100 * time.Millisecond
	maxPause   = 10 * time.Second
)

// A reconnector makes a link when one is needed, and again when it has ended.
type reconnector struct {
	open    func(context.Context) (link, error)
	backOff bool
	ctx     context.Context
	stop    context.CancelFunc

	mu       sync.Mutex
	current  *connAttempt
	attempts int
	pause    time.Duration // between the start of the current attempt and of the next
}

// A connAttempt is one attempt to make a link, and the link if it succeeded.
type connAttempt struct {
	began time.Time
	ready chan struct{} // closed once link or err is set
	link  link
	err   error
}

func newReconnector(backOff bool, open func(context.Context) (link, error)) *reconnector {
	k := &reconnector{open: open, backOff: backOff}
	k.ctx, k.stop = context.WithCancel(context.Background())
	return k
}

func (l *connAttempt) ended() error {
	select {
	case <-l.ready:
		if l.err != nil {
			return l.err
		}
		return l.link.ended()
	default:
		return nil
	}
}

// get fails only with *NotSent.
func (k *reconnector) get(ctx context.Context) (link, error) {
	l, err := k.attempt()
	if err != nil {
		return nil, &NotSent{err}
	}
	select {
	case <-l.ready:
	case <-ctx.Done():
		return nil, &NotSent{ctx.Err()}
	}
	if l.err != nil {
		return nil, &NotSent{l.err}
	}
	return l.link, nil
}

func (k *reconnector) attempt() (*connAttempt, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ctx.Err() != nil {
		return nil, errors.New("it has been closed")
	}
	var wait time.Duration
	if last := k.current; last != nil {
		why := last.ended()
		if why == nil {
			return last, nil
		}
		age := time.Since(last.began)
		wait = max(k.pause-age, 0)
		if wait > time.Second {
			return nil, fmt.Errorf("it keeps failing, and is next started in %v: %w", wait.Round(time.Second), why)
		}
		k.pause = min(max(2*k.pause, firstPause), maxPause)
		if !k.backOff || age > steady {
			k.pause = 0
		}
		if last.link != nil {
			go last.link.close()
		}
	}
	l := &connAttempt{began: time.Now().Add(wait), ready: make(chan struct{})}
	k.current, k.attempts = l, k.attempts+1
	go func() {
		defer close(l.ready)
		select {
		case <-time.After(wait):
			l.link, l.err = k.open(k.ctx)
		case <-k.ctx.Done():
			l.err = k.ctx.Err()
		}
	}()
	return l, nil
}

// LinkNumber numbers the link that the next call will use.
func (k *reconnector) LinkNumber() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.current == nil || k.current.ended() != nil {
		return k.attempts + 1
	}
	return k.attempts
}

func (k *reconnector) close() {
	k.mu.Lock()
	k.stop()
	l := k.current
	k.mu.Unlock()
	if l != nil {
		<-l.ready
		if l.link != nil {
			l.link.close()
		}
	}
}
