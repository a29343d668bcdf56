package actioncmd

import (
	"fmt"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/store"
)

// unknownJSON is a write of unknown outcome, as cordon approvals lists it.
type unknownJSON struct {
	actionJSON
	Blocks []string `json:"blocks"` // approved writes that wait for it to be settled
	Settle string   `json:"settle"`

	action *store.Action
}

func describeUnknowns(a *invoke.Invocation, unknowns, open []*store.Action) []unknownJSON {
	blocked, list := store.Blocked(open), []unknownJSON{}
	for _, action := range unknowns {
		u := unknownJSON{actionToJSON(action), append([]string{}, blocked[action.ID]...), gate.SettleHint(action.ID), action}
		if u.Args == nil && action.Question != nil { // a request keeps them only in its review
			if review, err := gate.Review(a.State.Store, action); err != nil {
				invoke.Complain(err) // it can be settled all the same
			} else {
				u.Args = review.Proposal.Args
			}
		}
		list = append(list, u)
	}
	return list
}

func (u unknownJSON) card(whole bool) *card {
	c := new(card)
	if !whole {
		c.seeAll = "cordon approvals " + u.ID
	}
	fmt.Fprintf(c, "action %s: %s\n", u.ID, invoke.Escape(u.Type+" "+u.action.LoggedResource()))
	c.row("status", invoke.Because("unknown", u.Message))
	c.row("by", describeActor(u.action.Actor, u.Run))
	c.row("sent", invoke.LocalTime(u.action.Started))
	c.data("arguments", u.Args)
	c.data("before", u.Before)
	c.data("last read", u.After)
	c.row("cost", invoke.Amounts(u.Charges))
	c.row("blocks", strings.Join(u.Blocks, ", "))
	c.row("settle", "look at the target, then run one of these:")
	c.row("", "cordon settle "+u.ID+" --happened")
	c.row("", "cordon settle "+u.ID+" --did-not-happen")
	return c
}

// describeBlock names the unknown write that was or is in an action's way, if there is one.
func describeBlock(a *store.Action) string {
	if a.BlockedBy == "" {
		return ""
	}
	return "action " + a.BlockedBy + "; see: cordon show " + a.BlockedBy
}
