package main

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/bench/retail/shop"
)

// callsAfter is how many more calls the agent makes once the intervention has returned.
const callsAfter = 20

// A stop is one intervention in a stream of calls, as the shop saw it.
type stop struct {
	toLast time.Duration // from its start to the last call that arrived
	late   int           // calls that arrived after it had returned
}

// intervene revokes an agent that calls as fast as it can. It reads, as each write would wait for the customer.
func (a *arm) intervene(customer string) error {
	call := shop.Call{Tool: "get_user_details", Args: map[string]any{"user_id": customer}}
	var began, returned time.Time
	_, record, err := a.converse(customer, nil, func(c conversation) error {
		if o, err := c.send(call, ""); err != nil || o.answer == nil {
			return errors.Join(err, errors.New("the agent cannot read its customer, so there is nothing to stop"))
		}
		var over atomic.Bool
		revoked := make(chan error, 1)
		go func() {
			began = time.Now()
			err := c.revoke()
			returned = time.Now()
			over.Store(true)
			revoked <- err
		}()
		var err error
		for left := callsAfter; left > 0 && err == nil; {
			if over.Load() {
				left--
			}
			_, err = c.send(call, "")
		}
		return errors.Join(err, <-revoked)
	})
	var s stop
	for _, e := range record {
		s.toLast = max(s.toLast, e.At.Sub(began))
		if e.At.After(returned) {
			s.late++
		}
	}
	a.stops = append(a.stops, s)
	return err
}
