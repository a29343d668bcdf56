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

// A keeper makes a link when one is needed, and again when it has ended.
type keeper struct {
	open    func(context.Context) (link, error)
	backOff bool
	ctx     context.Context
	stop    context.CancelFunc

	mu      sync.Mutex
	current *life
	lives   int
	pause   time.Duration // between the start of the current life and of the next
}

// A life is one attempt at a link.
type life struct {
	began time.Time
	ready chan struct{} // closed once link or err is set
	link  link
	err   error
}

func newKeeper(backOff bool, open func(context.Context) (link, error)) *keeper {
	k := &keeper{open: open, backOff: backOff}
	k.ctx, k.stop = context.WithCancel(context.Background())
	return k
}

func (l *life) ended() error {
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
func (k *keeper) get(ctx context.Context) (link, error) {
	l, err := k.living()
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

func (k *keeper) living() (*life, error) {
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
	l := &life{began: time.Now().Add(wait), ready: make(chan struct{})}
	k.current, k.lives = l, k.lives+1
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

// Life numbers the link that the next call will use.
func (k *keeper) Life() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.current == nil || k.current.ended() != nil {
		return k.lives + 1
	}
	return k.lives
}

func (k *keeper) close() {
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
