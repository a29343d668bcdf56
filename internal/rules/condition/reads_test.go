package condition

import (
	"reflect"
	"testing"
)

func TestReads(t *testing.T) {
	for text, want := range map[string][][]string{
		`after.a.b == 1 && size(after.c) > 0`:           {{"a", "b"}, {"c"}},
		`after.a == 1 || after["a"] == 2`:               {{"a"}},
		`has(after.a.b)`:                                {{"a", "b"}},
		`after.?a[?"b"].c.orValue(true)`:                {{"a", "b", "c"}},
		`after.?a.optMap(after, after.b).hasValue()`:    {{"a"}},
		`after.items[args.i].x`:                         {{"items"}},
		`after.items[0].x`:                              {{"items"}},
		`after.items.all(i, i.x > after.least)`:         {{"items"}, {"least"}},
		`after.items.all(after, after.x)`:               {{"items"}},
		`args.items.all(after, .after.x)`:               {{"x"}},
		`args[after.key]`:                               {{"key"}},
		`after == null`:                                 {{}},
		`after != before && after.a`:                    {{}, {"a"}},
		`size(after) > 0`:                               {{}},
		`after[args.k]`:                                 {{}},
		`(args.first ? after : before).a`:               {{}},
		`args.after && args.list.all(after, after > 0)`: nil,
	} {
		e, err := Compile(text, Boolean, Scope{Before: true, After: true})
		if err != nil {
			t.Errorf("%s: %v", text, err)
		} else if got := e.Reads("after"); !reflect.DeepEqual(got, want) {
			t.Errorf("%s reads %q, want %q", text, got, want)
		}
	}
}
