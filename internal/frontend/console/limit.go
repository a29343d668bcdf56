package console

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// The limits. docs/console.md lists them.
const (
	maxConnections = 1024
	maxBody        = 128 << 10
	bodyWithin     = 30 * time.Second
	writeWithin    = 5 * time.Minute

	personRate, personBurst = 20, 200 // requests of one account
	oidcRate, oidcBurst     = 5, 100  // sign-ins begun, which strangers can do and the store keeps

	pageRows    = 50 // of runs, approvals and evidence
	pageEvents  = 200
	maxScanned  = 20_000 // events read for one page
	maxHosts    = 100
	answerBytes = 16 << 10 // of a target's answer, and of the state after it
)

// limits has a bucket for each account, and so no more than operators have made.
type limits struct{ buckets sync.Map }

func (l *limits) take(name string, perSecond, burst int) error {
	bucket, _ := l.buckets.LoadOrStore(name, rate.NewLimiter(rate.Limit(perSecond), burst))
	if !bucket.(*rate.Limiter).Allow() {
		return gate.Refuse(policy.RateLimited, fmt.Sprintf("this is over the limit of %d requests a second", perSecond), "wait a moment")
	}
	return nil
}
