package redact

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
)

const (
	value = `made/up+value "<&>" ~~~???0123456789`
	stand = `cordon-abcdefghijklmnopqrstuvwxyzABC`
)

func sample() *Redactor { return New(Pair{"KEY", []byte(value), []byte(stand)}) }

func TestEncodings(t *testing.T) {
	r := sample()
	quoted, _ := json.Marshal(value)
	texts := []string{value, url.QueryEscape(value), url.PathEscape(value), string(quoted), hex.EncodeToString([]byte(value)), fmt.Sprintf("%X", value)}
	for _, around := range []string{"", "a", "ab"} {
		for _, e := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
			texts = append(texts, e.EncodeToString([]byte(around+value)), e.EncodeToString([]byte(around+value+"zz")))
		}
	}
	for _, text := range texts {
		name, err := r.Find(iotest.OneByteReader(strings.NewReader("before " + text)))
		if got := r.String(text); got == text || len(got) != len(text) || name != "KEY" || err != nil {
			t.Errorf("%s became %s, and Find said %q, %v", text, got, name, err)
		}
	}
	if got, _ := url.QueryUnescape(r.String(url.QueryEscape(value))); got != stand {
		t.Errorf("the escaped stand-in decodes to %q", got)
	}
	if got, _ := base64.StdEncoding.DecodeString(r.String(base64.StdEncoding.EncodeToString([]byte(value)))); string(got) != stand {
		t.Errorf("the base64 stand-in decodes to %q", got)
	}
}

func TestLookAlikePassesWithoutAllocation(t *testing.T) {
	r, text := sample(), value[:len(value)-1]+"X and "+value[1:]
	if n := testing.AllocsPerRun(10, func() {
		if r.String(text) != text {
			t.Error("changed")
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestNilChangesNothing(t *testing.T) {
	r := New()
	if r.String(value) != value || string(r.Stream().Next([]byte(value))) != value || len(r.Stream().Flush()) != 0 || !r.Fixed().SameLength() {
		t.Error("an empty redactor changed something")
	}
}

func TestWithAndFixed(t *testing.T) {
	base := sample()
	r := base.With(Pair{"SHORT", []byte("second"), []byte("2")})
	if got := r.String("second " + value); got != "2 "+stand || r.SameLength() || base.String("second") != "second" {
		t.Errorf("With gave %q", got)
	}
	if got := r.Fixed().String("second"); got != "2xxxxx" {
		t.Errorf("Fixed gave %q", got)
	}
}

func TestPrintsNoValue(t *testing.T) {
	r := sample()
	s := r.Stream()
	s.Next([]byte(value[:20]))
	if got := fmt.Sprintf("%v %#v %s %x %+v", r, *r, r.patterns[0], r, s); got != "redactor redactor KEY redactor redacting stream" {
		t.Error(got)
	}
}

func TestStreamHoldsBackOnlyAPrefix(t *testing.T) {
	s := sample().Stream()
	for _, step := range [][2]string{{"data: 1\n\n", "data: 1\n\n"}, {"x made/", "x "}, {"down\n", "made/down\n"}, {value + "\n", stand + "\n"}} {
		if got := s.Next([]byte(step[0])); string(got) != step[1] {
			t.Errorf("%q released %q", step[0], got)
		}
	}
}

// plainly tries every pattern at every place.
func plainly(r *Redactor, b []byte) (out []byte) {
	for len(b) > 0 {
		best := Pair{Stand: b[:1]}
		for _, p := range r.patterns {
			if len(p.Real) > len(best.Real) && bytes.HasPrefix(b, p.Real) {
				best = p
			}
		}
		out, b = append(out, best.Stand...), b[max(len(best.Real), 1):]
	}
	return out
}

func FuzzStream(f *testing.F) {
	f.Add([]byte("aabaab"), []byte("aabaabaa"), []byte("aaabaabaab\x00aab\x01\x00\x00 YWFiYWFi"), uint64(1))
	f.Add([]byte(value), []byte("ab"), []byte("\x00a\x01made\x00"), uint64(2))
	f.Fuzz(func(t *testing.T, a, b, text []byte, seed uint64) {
		if len(a) == 0 || len(a)+len(b)+len(text) > 600 {
			return
		}
		text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte{1}, b), []byte{0}, a)
		text = text[:min(len(text), 4096)]
		one, two := Pair{"A", a, []byte("<A>")}, Pair{"B", b, fit(nil, len(b))}
		random, both := rand.New(rand.NewPCG(seed, 0)), New(one, two)
		for r, want := range map[*Redactor][]byte{New().With(one): bytes.ReplaceAll(text, a, one.Stand), both: plainly(both, text)} {
			var got []byte
			s := r.Stream()
			for rest := text; len(rest) > 0; {
				n := random.IntN(min(len(rest), 1<<random.IntN(9)) + 1)
				got, rest = append(got, s.Next(rest[:n])...), rest[n:]
			}
			got = append(got, s.Flush()...)
			if !bytes.Equal(got, want) || !bytes.Equal(r.Bytes(text), want) {
				t.Fatalf("streamed %q, whole %q, want %q", got, r.Bytes(text), want)
			}
		}
		if !New(two).SameLength() {
			t.Fatal("an encoding changed the length")
		}
	})
}

func BenchmarkStream(b *testing.B) {
	chunk, s := make([]byte, 32<<10), sample().Stream()
	_, _ = rand.NewChaCha8([32]byte{}).Read(chunk)
	b.SetBytes(int64(len(chunk)))
	for b.Loop() {
		s.Next(chunk)
	}
}
