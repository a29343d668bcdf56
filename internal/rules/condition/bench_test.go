package condition

import (
	"fmt"
	"strings"
	"testing"
)

// orders returns a list of n small objects.
func orders(n int) []any {
	list := make([]any, n)
	for i := range list {
		list[i] = object{"id": fmt.Sprintf("order-%d", i), "price": int64(i), "tags": []any{"new", "paid"}, "note": strings.Repeat("n", 100)}
	}
	return list
}

const (
	smallCondition = `args.amount <= before.total - before.refunded && args.currency in ["eur", "usd"] && args.id.matches("^o-[0-9]+$")`
	ordersSchema   = `{"type":"object","properties":{"orders":{"type":"array","uniqueItems":true,"items":{"type":"object","required":["id"],"properties":{
		"id":{"type":"string","pattern":"^order-[0-9]+$"},"price":{"type":"integer","minimum":0},"tags":{"items":{"enum":["new","paid"]}},
		"note":{"anyOf":[{"type":"string"},{"type":"null"}]}}}}}}`
)

func BenchmarkCondition(b *testing.B) {
	vars := Vars{"args": object{"amount": int64(5), "currency": "usd", "id": "o-17"},
		"before": object{"total": int64(20), "refunded": int64(3), "orders": orders(10_000)}}
	for name, text := range map[string]string{"small": smallCondition, "loop": `before.orders.all(o, o.price >= 0 && o.id != "")`} {
		e, err := Compile(text, Boolean, Scope{Before: true})
		if err != nil {
			b.Fatal(err)
		}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if holds, err := e.Bool(vars); !holds {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkCompile(b *testing.B) {
	for b.Loop() {
		if _, err := Compile(smallCondition, Boolean, Scope{Before: true}); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkValidate(b *testing.B) {
	s, err := ParseSchema([]byte(ordersSchema))
	if err != nil {
		b.Fatal(err)
	}
	for _, n := range []int{1, 10_000} {
		args := object{"orders": orders(n)}
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				if err := s.Validate(args); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
