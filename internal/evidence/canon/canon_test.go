package canon

import (
	"bytes"
	"encoding/json"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/gowebpki/jcs"
)

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

var refusals = []struct{ refused, twin, reason string }{
	{`{"a":1,"\u0061":2}`, `{"a":1,"b":2}`, "appears twice"},
	{`[{"id":1,"ID":2}]`, `[{"id":1},{"ID":2}]`, "differ only in case"},
	{`{"Id":1,"id":2}`, `{"Id":1,"ids":2}`, "differ only in case"},
	{`{"Id":1,"iD":2}`, `{"Id":{"iD":2}}`, "differ only in case"},
	{`{"cents":1,"centſ":2}`, `{"cents":1,"centß":2}`, "differ only in case"},
	{`{"\u212a":1,"k":2}`, `{"\u212a":1}`, "differ only in case"},
	{`{"é":1,"É":2}`, `{"é":1,"e":2}`, "differ only in case"},
	{"\"\xff\"", `"ÿ"`, "UTF-8"},
	{`"\ud83d"`, `"\ud83d\ude00"`, "surrogate"},
	{`"\ude00\ud83d"`, `"\ufffd\u0000\u001f\/\b"`, "surrogate"},
	{`1 2`, " 1\n", "more after"},
	{"1\x00", `{"\ue000":1,"😀":2,"":3}`, "more after"},
	{nested(65), nested(64), "nests"},
	{`18446744073709551617`, `9007199254740992`, "send it as a string"},
	{`0.10000000000000001`, `0.1000`, "send it as a string"},
	{`1e999999999999999999`, `0e999999999999999999`, "send it as a string"},
	{`1e-400`, `[5e-324,1e21,1e20,1e-6,1e-7,-1.5e300]`, "send it as a string"},
	{`[1,]`, `[1]`, "expected a value"},
	{`{"a":1,}`, `{}`, "expected a string"},
	{`[01]`, `[-0]`, "expected a comma"},
	{`1.`, `1.0`, "expected a digit"},
	{"\"a\nb\"", `"a\nb"`, "end of a string"},
}

func TestParseRefusesWhatCanBeReadTwoWays(t *testing.T) {
	for _, c := range refusals {
		if _, err := Parse([]byte(c.refused)); err == nil || !strings.Contains(err.Error(), c.reason) {
			t.Errorf("%q: %v, want %q", c.refused, err, c.reason)
		}
		if _, err := Parse([]byte(c.twin)); err != nil {
			t.Errorf("%q: %v", c.twin, err)
		}
	}
}

func TestWholeNumbersAreIntegers(t *testing.T) {
	got, err := Parse([]byte(`[5.0, 1e2, -0.0, 2.5, -9007199254740992, 9007199254740994]`))
	if want := []any{int64(5), int64(100), int64(0), 2.5, int64(-1 << 53), int64(1<<53 + 2)}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
}

func TestParseLooseKeepsIdentifiersApart(t *testing.T) {
	const text = `{"ID":9223372036854775807,"big":[18446744073709551614,18446744073709551615],"id":9007199254740993}`
	v, err := ParseLoose([]byte(text))
	if err != nil || string(Encode(v)) != text {
		t.Errorf("got %s, %v", Encode(v), err)
	}
	for _, refused := range []string{`{"a":1,"a":1}`, nested(65)} {
		if _, err := ParseLoose([]byte(refused)); err == nil {
			t.Errorf("%s was accepted", refused)
		}
	}
}

var longInteger = regexp.MustCompile(`\d{16}`)

// The first three were accepted as floats by earlier releases, whose digests rest on these spellings.
func TestParseKeepsEveryDigitOf64Bits(t *testing.T) {
	for given, want := range map[string]string{
		`9007199254740994`: `9007199254740994`, `1.2345678901234568e18`: `1234567890123456800`, `1e19`: `10000000000000000000`,
		`9007199254740993`: `9007199254740993`, `-9223372036854775808`: `-9223372036854775808`, `18446744073709551615.0`: `18446744073709551615`,
	} {
		if v, err := Parse([]byte(given)); err != nil || string(Encode(v)) != want {
			t.Errorf("%s became %#v, %v", given, v, err)
		}
	}
}

func FuzzAgainstJCS(f *testing.F) {
	for _, c := range refusals {
		f.Add([]byte(c.refused))
		f.Add([]byte(c.twin))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		if v, err := ParseLoose(raw); err == nil {
			if again, err := ParseLoose(Encode(v)); !json.Valid(raw) || !reflect.DeepEqual(again, v) {
				t.Fatalf("%q became %#v, then %#v, %v", raw, v, again, err)
			}
		}
		v, err := Parse(raw)
		if err != nil || longInteger.Match(Encode(v)) { // RFC 8785 may round that
			return
		}
		want, err := jcs.Transform([]byte("[" + string(raw) + "]"))
		if got := Encode([]any{v}); !bytes.Equal(got, want) {
			t.Fatalf("%q: got %s, want %s, %v", raw, got, want, err)
		}
	})
}
