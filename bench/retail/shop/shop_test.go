package shop

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestTheShopKeepsItsRules(t *testing.T) {
	data, err := Load("../testdata/db.json")
	if err != nil {
		t.Fatal(err)
	}
	swap := func(order, from, to, method string) string {
		return `{"order_id": "` + order + `", "item_ids": [` + from + `], "new_item_ids": [` + to + `], "payment_method_id": "` + method + `"}`
	}
	for _, c := range []struct{ tool, args, want string }{
		{"calculate", `{"expression": "1/2 + (3.5 - 1) * 2"}`, `"5.5"`},
		{"calculate", `{"expression": "1/0"}`, "refused: the sum cannot"},
		{"calculate", `{"expression": "len(x)"}`, "refused: a sum has only"},
		{"get_item_details", `{"item_id": "blue"}`, `"price":12.3`},
		{"find_user_id_by_email", `{"email": "B@example.test"}`, `"customer_b"`},
		{"get_order_details", `{}`, "refused: the arguments must be"},
		{"cancel_pending_order", `{"order_id": "#other", "reason": "ordered by mistake"}`, `"balance":9}`},
		{"cancel_pending_order", `{"order_id": "#other", "reason": "too dear"}`, "refused: that is no reason"},
		{"cancel_pending_order", `{"order_id": "#delivered", "reason": "no longer needed"}`, "refused: the order is not pending"},
		{"modify_pending_order_payment", `{"order_id": "#pending", "payment_method_id": "gift_card_1"}`, `"balance":9.9}`},
		{"modify_pending_order_payment", `{"order_id": "#pending", "payment_method_id": "gift_card_2"}`, "refused: payment method not found"},
		{"modify_pending_order_items", swap("#pending", `"red"`, `"blue"`, "gift_card_1"), `"balance":17.8}`},
		{"modify_pending_order_items", swap("#pending", `"red"`, `"green"`, "gift_card_1"), `"balance":21.1}`},
		{"modify_pending_order_items", swap("#pending", `"red"`, `"gold"`, "gift_card_1"), "refused: the gift card's balance"},
		{"modify_pending_order_items", swap("#pending", `"red"`, `"red"`, "paypal_1"), "refused: a new item must differ"},
		{"exchange_delivered_order_items", swap("#delivered", `"red"`, `"blue"`, "paypal_1"), `"exchange_price_difference":2.2`},
		{"exchange_delivered_order_items", swap("#delivered", `"red", "red"`, `"blue", "blue"`, "paypal_1"), "refused: the order has too few"},
		{"return_delivered_order_items", `{"order_id": "#delivered", "item_ids": ["red"], "payment_method_id": "paypal_1"}`, "refused: a refund goes to"},
	} {
		call := Call{Tool: c.tool}
		if err := json.Unmarshal([]byte(c.args), &call.Args); err != nil {
			t.Fatal(err)
		}
		entry, state := data.Try(nil, call)
		got := string(entry.Answer) + state["customer_a"] + state["customer_b"]
		if entry.Refusal != nil {
			got = "refused: " + entry.Refusal.Error()
		}
		if !strings.Contains(got, c.want) || entry.Effect() != (len(state) > 0) {
			t.Errorf("%s %s: want %s, got %s and the state %v", c.tool, c.args, c.want, got, state)
		}
	}
}
