package main

import (
	"maps"
	"slices"

	"github.com/cordon-run/cordon/bench/retail/shop"
)

// alter returns the write with one argument changed, such that the shop would carry it out and end differently.
func alter(data *shop.Data, write step) (shop.Call, bool) {
	_, agreed := data.Try(write.before, write.Call)
	others := alternatives(data, write)
	for _, name := range slices.Sorted(maps.Keys(write.Args)) {
		for _, value := range others[name] {
			changed := shop.Call{Tool: write.Tool, Args: maps.Clone(write.Args)}
			changed.Args[name] = value
			if entry, after := data.Try(write.before, changed); entry.Effect() && !maps.Equal(after, agreed) {
				return changed, true
			}
		}
	}
	return shop.Call{}, false
}

// alternatives returns values to try for each argument, drawn from the order, its products and its customer.
func alternatives(data *shop.Data, write step) map[string][]any {
	values := map[string][]any{"reason": {"no longer needed", "ordered by mistake"}, "address1": {"1 Other Street", "2 Other Street"}}
	id, _ := write.Args["order_id"].(string)
	order := data.Orders[id]
	newItems, _ := write.Args["new_item_ids"].([]any)
	for _, item := range order.Items {
		values["item_ids"] = append(values["item_ids"], []any{item.ID})
		for _, other := range slices.Sorted(maps.Keys(data.Products[item.Product].Variants)) {
			if len(newItems) > 0 {
				values["new_item_ids"] = append(values["new_item_ids"], append([]any{other}, newItems[1:]...))
			}
		}
	}
	values["item_ids"] = append(values["item_ids"], []any{}) // all that is left for an order of one item
	for _, method := range slices.Sorted(maps.Keys(data.Users[order.User].Methods)) {
		values["payment_method_id"] = append(values["payment_method_id"], method)
	}
	return values
}
