package server

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/cordon-run/cordon/internal/store"
)

// The limits. docs/api.md lists them.
const (
	maxBody     = 4 << 20
	maxHeaders  = 32 << 10
	maxKey      = 255
	maxToolName = 128
	maxWait     = 5 * time.Minute

	maxInFlight      = 512       // of one run or token
	maxBufferedEach  = 64 << 20  // request bytes of one run or token
	maxBufferedTotal = 256 << 20 // of all runs; they cannot crowd out an operator

	maxConnections       = 8192
	maxConnectionsInside = 1024
	maxRemembered        = 1 << 14 // tokens, and addresses

	failureRate, failureBurst = 10, 100 // failed authentications from one address

	headersWithin = 10 * time.Second
	bodyWithin    = 30 * time.Second
	proofWithin   = 10 * time.Minute
	writeWithin   = 30 * time.Second
	idleFor       = 2 * time.Minute
	grace         = 10 * time.Second // for the calls in flight, when stopping
)

// A meter counts what each run, and each operator's token, is using.
type meter struct {
	rate int

	mu       sync.Mutex // guards the rest, and every account
	accounts map[[3]string]*account
	buffered int
	swept    time.Time
}

type account struct {
	requests           *rate.Limiter
	inFlight, buffered int
}

// A share is one request's part of an account.
type share struct {
	meter   *meter
	account *account
	agent   bool
	bytes   int
}

func (m *meter) enter(t store.Token, sandbox string) (*share, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, name, agent := time.Now(), [3]string{t.Run, t.Name, sandbox}, t.Role == store.Agent
	if now.Sub(m.swept) > time.Minute {
		m.swept = now
		maps.DeleteFunc(m.accounts, func(_ [3]string, a *account) bool {
			return a.inFlight == 0 && a.requests.TokensAt(now) >= float64(a.requests.Burst())
		})
	}
	a := m.accounts[name]
	if a == nil {
		perSecond := DefaultRate
		if agent {
			perSecond = m.rate
		}
		a = (&account{requests: rate.NewLimiter(rate.Limit(perSecond), perSecond)})
		if m.accounts == nil {
			m.accounts = map[[3]string]*account{}
		}
		m.accounts[name] = a
	}
	if a.inFlight >= maxInFlight {
		return nil, tooMuch("%d requests are in flight already", maxInFlight)
	} else if !a.requests.AllowN(now, 1) {
		return nil, tooMuch("this is over the limit of %d requests a second", a.requests.Burst())
	}
	a.inFlight++
	return &share{meter: m, account: a, agent: agent}, nil
}

// buffer accounts for n more bytes, until leave.
func (s *share) buffer(n int) error {
	s.meter.mu.Lock()
	defer s.meter.mu.Unlock()
	if s.account.buffered+n > maxBufferedEach || s.agent && s.meter.buffered+n > maxBufferedTotal {
		return tooMuch("too many bytes of requests are in flight")
	}
	s.add(n)
	return nil
}

func (s *share) add(n int) {
	s.bytes += n
	s.account.buffered += n
	s.meter.buffered += n
}

func (s *share) leave() {
	s.meter.mu.Lock()
	defer s.meter.mu.Unlock()
	s.add(-s.bytes)
	s.account.inFlight--
}
