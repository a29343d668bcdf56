package web

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	loginBurst   = 10 // from one address, and then one every loginEvery
	loginEvery   = 6 * time.Second
	maxAddresses = 10_000
	maxUploads   = 16 // of one account at one time, as each is held in memory
)

var (
	errBusy     = errors.New("too many requests")
	errTooLarge = errors.New("the request is too large")
)

type limits struct {
	mu      sync.Mutex
	logins  map[string]*rate.Limiter // by address
	uploads map[string]int           // by account
}

func newLimits() limits {
	return limits{logins: map[string]*rate.Limiter{}, uploads: map[string]int{}}
}

func (l *limits) admitLogin(remote string) error {
	address, _, _ := net.SplitHostPort(remote)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.logins[address] == nil {
		for other, limiter := range l.logins {
			if limiter.Tokens() >= loginBurst {
				delete(l.logins, other)
			}
		}
		if len(l.logins) >= maxAddresses {
			return fmt.Errorf("%w: too many addresses are logging in", errBusy)
		}
		l.logins[address] = rate.NewLimiter(rate.Every(loginEvery), loginBurst)
	}
	if !l.logins[address].Allow() {
		return fmt.Errorf("%w: try to log in again in %s", errBusy, loginEvery)
	}
	return nil
}

func (l *limits) admitUpload(account string) (done func(), _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.uploads[account] >= maxUploads {
		return nil, fmt.Errorf("%w: an account uploads at most %d files at one time", errBusy, maxUploads)
	}
	l.uploads[account]++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.uploads[account]--
	}, nil
}
