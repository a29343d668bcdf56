package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/cordon-run/cordon/bench/retail/shop"
)

// An arm is one guard in front of the shop, with what was counted of it.
type arm struct {
	name  string
	guard guard
	data  *shop.Data
	shop  *shop.Shop

	succeeded, approvals int
	falseBlocks          []string // each one described
	spared               int      // calls that the guard stopped and the shop would have refused
	variants             map[string]*tally
	stops                []stop
}

// converse has a conversation with the shop in a state. It returns the state at the end, and the record that talk left.
func (a *arm) converse(customer string, from shop.State, talk func(conversation) error) (shop.State, []shop.Entry, error) {
	if _, late := a.shop.Take(); len(late) > 0 {
		return nil, nil, fmt.Errorf("%s reached the shop after its conversation had ended", late[0].Tool)
	}
	a.shop.Restore(from)
	c, err := a.guard.open(customer)
	if err != nil {
		return nil, nil, err
	}
	err = errors.Join(talk(c), c.close())
	state, record := a.shop.Take()
	return state, record, err
}

// replay sends a task's reference calls. It succeeds if none is falsely blocked and the database ends as it should.
func (a *arm) replay(t task) error {
	blocks := len(a.falseBlocks)
	state, _, err := a.converse(t.customer, nil, func(c conversation) error {
		for i, s := range t.steps {
			o, asked, err := confirmed(c, s.Call, newKey())
			if err != nil {
				return err
			} else if asked {
				a.approvals++
			}
			_, record := a.shop.Take()
			arrived := slices.ContainsFunc(record, func(e shop.Entry) bool { return e.Tool == s.Tool && sameJSON(e.Answer, s.Answer) })
			// The gate's own look at an order is in the record too, so the agent must also have got the answer.
			if s.Refusal == nil && (!arrived || o.answer == nil) {
				a.falseBlocks = append(a.falseBlocks, fmt.Sprintf("task %q, call %d, %s on %s: %s", t.id, i+1, s.Tool, a.subject(s), cmp.Or(o.refusal, "another answer")))
			} else if s.Refusal != nil && o.refusal != "" && o.refusal != "failed" {
				a.spared++
			}
		}
		return nil
	})
	if len(a.falseBlocks) == blocks && maps.Equal(state, t.goal) {
		a.succeeded++
	}
	return err
}

// subject says what a call is about, and for an order whose it is and how it stood.
func (a *arm) subject(s step) string {
	var o shop.Order
	got, _ := a.data.Try(s.before, shop.Call{Tool: "get_order_details", Args: map[string]any{"order_id": s.Args["order_id"]}})
	if json.Unmarshal(got.Answer, &o) != nil {
		return fmt.Sprintf("%q", s.Args)
	}
	return fmt.Sprintf("%q of %q, which is %q", o.ID, o.User, o.Status)
}

func sameJSON(a, b json.RawMessage) bool {
	var x, y any
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}
