package server

import (
	"bytes"
	"errors"
	"io"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/frontend/peer"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/fleet"
)

// hereOrThere calls handle, and passes the request on if that finds it to be another gateway's.
// If that one cannot be reached, it may just have given its sandboxes up, so handle is asked again.
func (x *exchange) hereOrThere(handle func() error) error {
	const tries = 3
	hops := peer.TakeHops(x.r)
	for try := 1; ; try++ {
		err := handle()
		there, elsewhere := errors.AsType[*fleet.Elsewhere](err)
		if !elsewhere || x.Peers == nil {
			return err
		} else if err = x.forward(there, hops); !errors.Is(err, peer.ErrNotSent) {
			return err
		} else if try == tries || !wait.For(x.r.Context(), 200*time.Millisecond) {
			return gate.Refuse(policy.Unavailable, err.Error()+". The call did not run", "send it again in a moment")
		}
	}
}

func (x *exchange) forward(there *fleet.Elsewhere, hops int) error {
	ctx, cancel := there.WhileAlive(x.r.Context())
	defer cancel()
	r := x.r.WithContext(ctx)
	if !x.unread {
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(x.body)), int64(len(x.body)), nil
	}
	return x.Peers.Forward(x.w, r, there.Address, hops)
}
