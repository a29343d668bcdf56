package e2b

import (
	"net/http"
	"time"

	"github.com/cordon-run/cordon/internal/runs/fleet"
)

func (x *Request) with(use func(*fleet.Sandbox) error) error {
	return x.Sandboxes.With(x.by, x.id, use)
}

// change answers with no content, once the sandbox is changed and, if it is at rest, given up.
func (x *Request) change(use func(*fleet.Sandbox) error) error {
	if err := x.with(use); err != nil {
		return err
	}
	return x.reply(http.StatusNoContent, nil)
}

func (x *Request) kill() error {
	return x.change(func(b *fleet.Sandbox) error { return b.Kill(x.r.Context(), x.by) })
}

type withMemory struct {
	Memory bool `json:"memory"`
}

func (x *Request) connect() error {
	var asked struct {
		timeout
		withMemory
		AutoPause bool `json:"autoPause"` // older releases repeat it
	}
	if err := x.read(&asked); err != nil {
		return err
	} else if asked.Memory {
		return noMemory()
	}
	return x.with(func(b *fleet.Sandbox) error {
		status := http.StatusOK
		if b.Status().State == fleet.StatePaused {
			status = http.StatusCreated
		}
		if err := b.Resume(x.r.Context(), x.by, asked.lease(), x.key); err != nil {
			return err
		}
		return x.reply(status, x.connection(b.Status()))
	})
}

func (x *Request) setTimeout() error {
	var asked timeout
	if err := x.read(&asked); err != nil {
		return err
	} else if asked.Timeout == nil {
		return invalid("the body needs timeout, in seconds")
	} else if *asked.Timeout == 0 { // it is to end now
		asked.Timeout = new(time.Millisecond.Seconds())
	}
	return x.change(func(b *fleet.Sandbox) error { return b.Renew(x.r.Context(), x.by, asked.lease()) })
}

func (x *Request) pause() error {
	var asked withMemory
	if err := x.read(&asked); err != nil {
		return err
	} else if asked.Memory {
		return noMemory()
	}
	return x.change(func(b *fleet.Sandbox) error { return b.Pause(x.r.Context(), x.by) })
}

func (x *Request) setNetwork() error {
	var asked struct {
		egress
		Internet *bool `json:"allow_internet_access"`
	}
	if err := x.read(&asked); err != nil {
		return err
	}
	n, err := asked.network(asked.Internet)
	if err != nil {
		return err
	}
	return x.change(func(b *fleet.Sandbox) error { return b.Narrow(x.r.Context(), x.by, n) })
}
