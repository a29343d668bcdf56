package server

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// pollEvery is how often a stream looks for events, which any process may have stored.
const pollEvery = 50 * time.Millisecond

// A feedHead is what the feed adds to an event.
type feedHead struct {
	Cursor string `json:"cursor"`
	Run    string `json:"run"`
	runOwner
}

func (x *exchange) events() error {
	query, from := x.r.URL.Query(), x.gateway.Store
	follow, err := strconv.ParseBool(cmp.Or(query.Get("follow"), "false"))
	if err != nil {
		return invalid("follow must be true or false")
	}
	var after store.Cursor
	if query.Has("after") {
		if after, err = store.ParseCursor(query.Get("after")); err != nil {
			return invalid("%v", err)
		}
	} else if follow {
		if after, err = from.FeedEnd(); err != nil {
			return err
		}
	}
	x.w.Header().Set("Cordon-Cursor", after.String())
	x.begin(http.StatusOK, "application/x-ndjson")
	if !x.send(nil) {
		return nil
	} else if err := x.feed(after, follow); err != nil {
		_, r := refusalOf(err)
		x.send(encode(r))
	}
	return nil
}

func (x *exchange) feed(after store.Cursor, follow bool) error {
	filter := eventFilter{store: x.gateway.Store, limit: x.token.Tenants}
	for x.stopping.Err() == nil && x.r.Context().Err() == nil {
		page, err := x.gateway.Store.Feed(after)
		if err != nil {
			return err
		}
		// Afterwards, so that a revoked token gets nothing that was stored since.
		if _, err := operator.Authenticate(x.gateway.Store, x.bearer()); err != nil {
			return err
		}
		var lines []byte
		for _, e := range page {
			if shown, err := filter.passes(e); err != nil {
				return err
			} else if shown {
				whole, err := e.Whole()
				if err != nil {
					return err
				}
				owner, err := filter.ownerOf(e.Log)
				if err != nil {
					return err
				}
				head := proof.CompactJSON(feedHead{e.Cursor.String(), e.Log, owner})
				lines = fmt.Appendf(lines, "%s,%s\n", head[:len(head)-1], whole[1:])
			}
			after = e.Cursor
		}
		if len(page) == 0 && follow {
			time.Sleep(pollEvery)
		} else if len(page) == 0 || !x.send(lines) {
			break
		}
	}
	return nil
}
