package e2b

import (
	"context"
	"net/http"

	"github.com/cordon-run/cordon/internal/frontend/envd"
	"github.com/cordon-run/cordon/internal/runs/fleet"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
)

// health says whether a sandbox would take a call.
func (x *Request) health() error {
	if err := x.admitInside(); err != nil {
		return err
	} else if s, err := x.Sandboxes.Get(x.by, x.id); err != nil {
		return err
	} else if s.State == fleet.StatePaused {
		return fleet.ErrPaused
	}
	return x.reply(http.StatusNoContent, nil)
}

// inside serves a call on a sandbox's processes or files.
func (x *Request) inside() error {
	h := x.w.Header()
	if x.r.URL.Path == "/files" && x.r.Method == http.MethodOptions { // no cookie counts here, so any page may ask
		h.Set("Access-Control-Allow-Origin", "*")
		h.Set("Access-Control-Allow-Methods", "GET, POST")
		h.Set("Access-Control-Allow-Headers", "Content-Type, Content-Encoding, Range")
		return x.reply(http.StatusNoContent, nil)
	} else if err := x.admitInside(); err != nil {
		return err
	} else if x.id == "" {
		return invalid("the header %s is missing", idHeader)
	}
	return x.Sandboxes.With(x.by, x.id, func(b *fleet.Sandbox) error {
		root, err := b.Ready(x.r.Context(), x.by)
		if err != nil {
			return err
		}
		// A sandbox's file must not run as a page of this origin, which is also the console's.
		h.Set("Content-Security-Policy", "sandbox; default-src 'none'")
		h.Set("X-Content-Type-Options", "nosniff")
		if x.r.URL.Query().Has("signature") {
			h.Set("Access-Control-Allow-Origin", "*")
		}
		envd.Serve(x.w, x.r, envd.Box{Root: root, Why: x.explain, Open: func(ctx context.Context, op guest.Op) (envd.Call, error) {
			return b.Open(ctx, x.by, op)
		}})
		return nil
	})
}
