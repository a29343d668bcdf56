package condition

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/cordon-run/cordon/internal/base/longtest"
)

// allocated returns the bytes that work allocates, garbage included.
func allocated(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func numbers(n int) []any {
	list := make([]any, n)
	for i := range list {
		list[i] = int64(i)
	}
	return list
}

var largeValues = sync.OnceValue(func() Vars {
	wide := object{}
	for i := range 20_000 {
		wide[fmt.Sprint("key", i)] = true
	}
	a := strings.Repeat("a", 1<<20)
	return Vars{"args": object{
		"a": a, "same": strings.Clone(a), "small": a[:60_000], "almost": a[:1<<19] + "b", "wide": wide,
		"file":   strings.Repeat("    if err := check(order); err != nil { return err } // Ünïcode\n", 1<<14),
		"many":   numbers(100_000),
		"some":   numbers(1000),
		"orders": orders(10_000), "copy": orders(10_000),
		"repeats": strings.Repeat("a{1000}", 2000), "tables": strings.Repeat(`\pL`, 20_000),
		"folds": "(?i)" + strings.Repeat(`[B-\x{1e942}]`, 1000), "clauses": strings.Repeat("%.100f", 1<<20),
		"globs": []any{"^order-1", "7$", "^o[a-z]{1,255}-"},
	}}
})

func mustCompile(t *testing.T, text string, kind Kind) *Expr {
	t.Helper()
	e, err := Compile(text, kind, Scope{})
	if err != nil {
		t.Fatalf("%.200s: %v", text, err)
	}
	return e
}

// doubled is a list of one value, which holds start 2^40 times in a few kilobytes.
func doubled(start string) string { return "[" + start + "]" + strings.Repeat(".map(x, [x, x])", 40) }

func eachTime(body string) string { return "args.many.all(i, " + body + ")" }

// A single call that would build too much is refused before it builds anything.
func TestLimitComesBeforeTheWork(t *testing.T) {
	vars := largeValues()
	for _, text := range []string{
		`size(args.small.replace("a", args.small)) > 0`,
		`size(args.small.replace("", args.small, 50000)) > 0`,
		`size(args.some.map(i, args.a).join()) > 0`,
		`size(args.some.map(i, "").join(args.a)) > 0`,
		`size("%s".format([args.some.map(i, args.a)])) > 0`,
		`size(args.clauses.format(args.many)) > 0`,
		`args.a.indexOf(args.almost) > 0`,
		`args.a.lastIndexOf(args.almost) > 0`,
		`args.a.contains(args.almost)`,
		`size(args.a.split(args.almost)) > 0`,
		`"a".matches(args.tables)`,
		`"a".matches(args.folds)`,
		`"a".matches(args.repeats)`,
		`args.a.matches("a{1000}b")`,
	} {
		e := mustCompile(t, text, Boolean)
		var err error
		if used := allocated(func() { _, err = e.Bool(vars) }); !errors.Is(err, ErrLimit) || used > 4<<20 {
			t.Errorf("%.100s: %v, after %d bytes", text, err, used)
		}
	}
}

func TestWorkThatAddsUpIsStopped(t *testing.T) {
	longtest.Mark(t)
	vars := largeValues()
	for name, text := range map[string]string{
		"strings":         "size([args.a]" + strings.Repeat(".map(x, x + x)", 40) + "[0]) > 0",
		"bytes":           "size([bytes(args.a)]" + strings.Repeat(".map(x, x + x)", 40) + "[0]) > 0",
		"lists":           "size([args.some]" + strings.Repeat(".map(x, x + x)", 40) + "[0]) > 0",
		"list literals":   `size(args.some.map(i, args.many + [i])) > 0`,
		"quotes":          "size([args.a]" + strings.Repeat(".map(x, strings.quote(x))", 40) + "[0]) > 0",
		"constants":       `size("aaaaaaaaaa"` + strings.Repeat(`.replace("a", "aaaaaaaaaa")`, 12) + `) > 0`,
		"loops":           eachTime("args.many.all(j, true)"),
		"loops of lists":  `size(args.many.map(i, args.many.map(j, j))) > 0`,
		"loops of maps":   `size(args.many.map(i, args.some.map(j, {j: i}))) > 0`,
		"loops of errors": eachTime("args.many.exists(j, args.none) || true"),
		"loops on a map":  eachTime("args.wide.exists(k, true)"),
		"equal":           doubled("1") + " == " + doubled("1"),
		"equal optionals": "optional.of(" + doubled("1") + ").hasValue(" + doubled("1") + ")",
		"equal maps":      eachTime("args.wide == args.wide"),
		"equal strings":   eachTime("args.a == args.same"),
		"ordered strings": eachTime("args.a <= args.same"),
		"in shared":       doubled("1") + "[0] in " + doubled("1"),
		"in a list":       eachTime("i in args.many"),
		"in a set":        eachTime(`!(string(args.a) in ["a", "b"])`),
		"in a map":        eachTime("!(args.a in args.wide)"),
		"index":           eachTime("args.wide[?args.a].orValue(true)"),
		"key":             eachTime("size({args.a: 1}) > 0"),
		"size":            eachTime("size(args.a) > 0"),
		"case":            eachTime(`args.a.upperAscii() != ""`),
		"character":       eachTime(`args.a.charAt(0) != ""`),
		"split":           `size(args.some.map(i, args.a.split(""))) > 0`,
		"number":          eachTime("int(args.a) > 0 || true"),
		"time":            eachTime("timestamp(args.a) > timestamp(0) || true"),
		"time zone":       eachTime(`timestamp(0).getHours("UTC") == 0`),
		"patterns":        eachTime(`!"a".matches("b{100}" + string(i))`),
		"format":          `"%s".format(` + doubled("1") + `) != ""`,
		"format numbers":  eachTime(`"%.100f".format([1e308]) != ""`),
		"join error":      "dyn(" + doubled("1") + `).join() != ""`,
		"later error":     `(["a"] + dyn(` + doubled("1") + `)).join() != ""`,
		"unwrap error":    "size(dyn([optional.of(1)] + dyn(" + doubled("1") + ")).unwrapOpt()) > 0",
		"item error":      "size([?dyn(" + doubled("1") + ")]) > 0",
		"entry error":     "size({?1: dyn(" + doubled("1") + ")}) > 0",
		"message":         "size(google.protobuf.ListValue{values: " + doubled("1") + "}) > 0",
	} {
		t.Run(name, func(t *testing.T) {
			e := mustCompile(t, text, Boolean)
			var err error
			// Most of what a long loop allocates is garbage at once.
			if used := allocated(func() { _, err = e.Bool(vars) }); !errors.Is(err, ErrLimit) || used > 12*maxMemory {
				t.Errorf("%v, after %d bytes", err, used)
			}
		})
	}
}

func TestNothingSwallowsALimit(t *testing.T) {
	const costly = `(size(args.small.replace("a", args.small)) > 0)`
	for _, form := range []string{
		"X || true", "X && false", "!(X && false)", "[1, 2].exists(i, i == 2 || X)", "[1, 2].all(i, i == 1 && X)",
		"optional.of(X).hasValue() || true", "has({'a': X}.a) || true", "{true: true}[?X].orValue(true) || true",
		"args.?a.optMap(a, X).orValue(true) || true", "(X ? true : true) || true", "args.none || X || true",
	} {
		holds, err := mustCompile(t, strings.ReplaceAll(form, "X", costly), Boolean).Bool(largeValues())
		if holds || err == nil || err.Error() != "it needs too much memory (the limit is 64 MiB)" {
			t.Errorf("%s: %v, %v", form, holds, err)
		}
	}
	if holds, err := mustCompile(t, "true || "+costly, Boolean).Bool(largeValues()); !holds {
		t.Errorf("a call that is never made was paid for: %v", err)
	}
}

func TestResultsAreBounded(t *testing.T) {
	for text, fits := range map[string]bool{
		`{"text": args.file, "orders": args.orders}`: true,
		`{"a": args.some.map(i, args.a)}`:            false,
		`{"a": args.some.map(i, {args.a: 1})}`:       false,
		`{"a": args.some.map(i, args.many)}`:         false,
		`{"a": args.a.replace("a", "\x01\x01\x01")}`: false,
		`{"a": ` + doubled("{}") + `}`:               false,
	} {
		e := mustCompile(t, text, Object)
		var v any
		var err error
		used := allocated(func() { v, err = e.Value(largeValues()) })
		if fits != (v != nil) || fits == errors.Is(err, ErrLimit) || used > 4*maxMemory {
			t.Errorf("%.100s: %v, after %d bytes", text, err, used)
		}
	}
}

func TestOrdinaryWorkOnLargeValuesFits(t *testing.T) {
	for _, text := range []string{
		`size(args.file) > 1000000 && !args.file.lowerAscii().contains("password")`,
		`args.file.split("\n").all(line, size(line.trim()) < 200 && !line.matches("^\\s*#include"))`,
		`!args.file.matches("(?i)(password|secret|api_key|token)\\s*=\\s*\\S{8,}|AKIA[0-9A-Z]{16}|ghp_[A-Za-z0-9]{36}")`,
		`args.file.replace("err", "failure").indexOf("no such text in this file") == -1`,
		`args.file.contains(args.file.substring(1000, 3000)) && args.file + "x" != args.file`,
		`["drop", "delete", "truncate", "grant", "alter"].all(word, !args.file.lowerAscii().contains(word))`,
		`args.orders == args.copy && args.orders[9999] in args.copy`,
		`args.orders.all(o, o.price >= 0 && "paid" in o.tags && o.id.matches("^[a-z]{1,255}-[0-9]+$"))`,
		`args.orders.all(o, args.globs.exists(glob, o.id.matches(glob)))`,
		`size(args.orders.filter(o, o.price > 10).map(o, {"id": o.id, "note": o.note.upperAscii()})) == 9989`,
		`size(args.orders.map(o, "%s: %d".format([o.id, o.price])).join("\n")) > 0`,
		`args.some.all(i, args.some.exists(j, i == j))`,
		`args.many.all(i, !(int(i) in [` + strings.Repeat("-1, ", 1000) + `-2]))`,
		`args.wide.all(key, args.wide[key])`,
	} {
		if holds, err := mustCompile(t, text, Boolean).Bool(largeValues()); !holds {
			t.Errorf("%.100s: false, %v", text, err)
		}
	}
}

func TestEveryFunctionHasAPrice(t *testing.T) {
	env, err := environment()
	if err != nil {
		t.Fatal(err)
	}
	functions := env.Functions()
	for name := range functions {
		if _, priced := prices[name]; !priced {
			t.Errorf("%s has no row in prices", name)
		}
	}
	for name := range prices {
		if functions[name] == nil {
			t.Errorf("prices has a row for %s, which is no function", name)
		}
	}
	// An extension can also give a known name new operands, or add a loop of another form.
	overloads := 0
	for _, f := range functions {
		overloads += len(f.OverloadDecls())
	}
	if overloads != 209 || len(env.Macros()) != 9 {
		t.Errorf("there are now %d overloads and %d macros: check that prices and plan cover the new ones", overloads, len(env.Macros()))
	}
}

func TestLoadIsBounded(t *testing.T) {
	bushy := "1"
	for range 10 {
		bushy = "{" + bushy + ":" + bushy + "}"
	}
	for name, c := range map[string]struct{ text, want string }{
		"types that double": {"size([1]" + strings.Repeat(".map(x, {x: x})", 60) + ") > 0", "<nil>"},
		"bound types":       {"optional.of(1)" + strings.Repeat(".optMap(x, {x: x})", 60) + ".hasValue()", "<nil>"},
		"deep types":        {"size(" + strings.Repeat("{1: ", 200) + "1" + strings.Repeat("}", 200) + ") > 0", "too many steps"},
		"wide types":        {"size([" + bushy + strings.Repeat(",{}", 4000) + "]) > 0", "too many steps"},
		"a long table":      {"args.a in [" + strings.Repeat(`{"a": [1], "b": {"c": 2}}, `, 500) + "]", "<nil>"},
		"folding":           {`size("aaaaaaaaaa"` + strings.Repeat(`.replace("a", "aaaaaaaaaa")`, 12) + `) > 0`, "<nil>"},
		"repeats":           {`args.a.matches("` + strings.Repeat("a{1000}", 2000) + `")`, "the limit is"},
		"tables":            {`args.a.matches(r"` + strings.Repeat(`\pL`, 5000) + `")`, "the limit is"},
		"bad pattern":       {`args.a.matches("(")`, "invalid matches argument: error parsing regexp: missing closing )"},
		"bad constant":      {`duration("soon") > duration("1s")`, "conversion"},
		"bytes for a key":   {`size({b"a": 1}) > 0`, "key"},
		"length":            {strings.Repeat("true && ", 3000) + "true", "exceeds limit"},
	} {
		var err error
		used := allocated(func() { _, err = Compile(c.text, Boolean, Scope{}) })
		if !strings.Contains(fmt.Sprint(err), c.want) || used > maxMemory {
			t.Errorf("%s: %v, after %d bytes", name, err, used)
		}
	}
}

// spent returns what evaluating e costs.
func spent(e *Expr, vars Vars) (total cost, err error) {
	err = metered(func(m *meter) error {
		_, err := e.eval(m, vars)
		total = cost{m.steps, m.memory}
		return err
	})
	return total, err
}

func TestCostIsTheSameOnEveryRun(t *testing.T) {
	e := mustCompile(t, `args.wide.exists(key, key.endsWith("77")) && args.orders == args.copy`, Boolean)
	first, _ := spent(e, largeValues())
	for range 3 {
		if again, err := spent(e, largeValues()); again != first || err != nil {
			t.Fatalf("%v, then %v, %v", first, again, err)
		}
	}
}

func TestOnlyHeavyWorkWaits(t *testing.T) {
	vars := largeValues()
	small, large := mustCompile(t, `size(args.some) == 1000`, Boolean), mustCompile(t, `args.a + args.a != ""`, Boolean)
	tooLarge := mustCompile(t, `args.a + args.a != "" && args.small.replace("a", args.small) != ""`, Boolean)
	synctest.Test(t, func(t *testing.T) {
		defer func(shared chan struct{}) { heavy = shared }(heavy)
		heavy = make(chan struct{}, cap(heavy))
		release := make(chan struct{})
		for range cap(heavy) {
			go metered(func(m *meter) error { //nolint:errcheck // it returns nil
				m.keep(lightMemory + 1)
				<-release
				return nil
			})
		}
		synctest.Wait()
		const callers = 20
		verdicts := make(chan bool, callers)
		for range callers / 2 {
			go func() { holds, _ := large.Bool(vars); verdicts <- holds }()
			go func() { _, err := tooLarge.Bool(vars); verdicts <- errors.Is(err, ErrLimit) }()
		}
		synctest.Wait()
		if holds, err := small.Bool(vars); !holds || len(verdicts) > 0 {
			t.Errorf("with no place free, small work gave %v, %v, and %d large ones ended", holds, err, len(verdicts))
		}
		close(release)
		for range callers {
			if !<-verdicts {
				t.Error("waiting changed a verdict")
			}
		}
		synctest.Wait()
		if len(heavy) > 0 {
			t.Errorf("%d places were not given back", len(heavy))
		}
	})
}
