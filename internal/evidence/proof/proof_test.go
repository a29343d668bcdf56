package proof

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

var (
	testSeed = Seed{1, 2, 3}
	testTime = time.Date(2026, 1, 2, 4, 4, 5, 6, time.FixedZone("", 3600))
	testLog  = RunOrigin("0123456789ab")
)

func public(s Seed) ed25519.PublicKey { return s.Key().Public().(ed25519.PublicKey) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func vector() (lines [][]byte, checkpoint []byte) {
	var tree Tree
	for i, e := range []Event{
		{Kind: KindStart, Actor: "ann", Detail: map[string]any{"run": "0123456789ab", "labels": map[string]string{"b": "2", "a": "1"}}},
		{Kind: KindAction, Action: "a1", Type: "connect", Actor: "ann", ContractDigest: "sha256:00", Resource: "a.test:443", Decision: "deny", Code: "NETWORK_DENIED", Message: "<no>", Fix: `add "a.test"`},
		{Kind: KindOutcome, Action: "a2", Outcome: "failed", Message: "é\n\x1b\xff\x00\uFFFD\u202e\\", Detail: map[string]any{"n": []any{int64(1) << 60, 0.5, nil, true}}},
	} {
		e.Seq, e.Time = int64(i+1), testTime
		lines = append(lines, must(e.MarshalJSON()))
		tree.Add(lines[i])
	}
	return lines, must(Checkpoint{testLog, tree.Size(), tree.Root()}.Sign(testSeed.Key()))
}

func verify(lines [][]byte, checkpoint []byte, origin string, key ed25519.PublicKey) error {
	v, err := NewVerifier(checkpoint, origin, key)
	if err != nil {
		return err
	}
	for _, line := range lines {
		_ = v.Add(line) // Finish must remember
	}
	return v.Finish()
}

func TestFrozenVector(t *testing.T) {
	lines, checkpoint := vector()
	for name, got := range map[string][]byte{
		"events.jsonl": append(bytes.Join(lines, []byte("\n")), '\n'), "checkpoint": checkpoint, "key.pem": MarshalPublicKey(public(testSeed)),
	} {
		if want := must(os.ReadFile("testdata/" + name)); !bytes.Equal(got, want) {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, want)
		}
	}
	if err := verify(lines, checkpoint, testLog, public(testSeed)); err != nil {
		t.Error(err)
	}
}

func TestTamperingIsNamed(t *testing.T) {
	l, checkpoint := vector()
	key := public(testSeed)
	fourth := must(Event{Seq: 4, Time: testTime, Kind: "note"}.MarshalJSON())
	for want, err := range map[string]error{
		"tail is cut off":    verify(l[:2], checkpoint, testLog, key),
		"event 2 is missing": verify([][]byte{l[0], l[2], l[1]}, checkpoint, testLog, key),
		"was changed":        verify([][]byte{l[0], bytes.Replace(l[1], []byte("deny"), []byte("allow"), 1), l[2]}, checkpoint, testLog, key),
		"covers 3 of 4":      verify(append(slices.Clone(l), fourth), checkpoint, testLog, key),
		"not for":            verify(l, checkpoint, RunOrigin("other"), key),
		"by this key":        verify(l, checkpoint, testLog, public(Seed{9})),
		"invalid signature":  verify(l[:2], bytes.Replace(checkpoint, []byte("\n3\n"), []byte("\n2\n"), 1), testLog, key),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// plainRoot is the definition in RFC 6962, section 2.1.
func plainRoot(leaves [][]byte) Hash {
	switch len(leaves) {
	case 0:
		return sha256.Sum256(nil)
	case 1:
		return sha256.Sum256(append([]byte{0}, leaves[0]...))
	}
	split := 1
	for split*2 < len(leaves) {
		split *= 2
	}
	left, right := plainRoot(leaves[:split]), plainRoot(leaves[split:])
	return sha256.Sum256(slices.Concat([]byte{1}, left[:], right[:]))
}

func TestTreeAgreesWithTheDefinition(t *testing.T) {
	tree := new(Tree)
	var leaves [][]byte
	for i := range 130 {
		if tree.Root() != plainRoot(leaves) {
			t.Fatalf("roots differ at size %d", i)
		}
		tree = must(RestoreTree(tree.Size(), tree.Frontier()))
		leaves = append(leaves, []byte{byte(i)})
		tree.Add(leaves[i])
	}
	if _, err := RestoreTree(tree.Size()+1, tree.Frontier()); err == nil {
		t.Error("restored a tree from the wrong frontier")
	}
}

func TestEventHasOneSpelling(t *testing.T) {
	const good = `{"seq":1,"time":"2026-01-02T03:04:05.000000006Z","kind":"k","detail":{"a":1,"b":2}}`
	must(ParseEvent([]byte(good)))
	for _, edit := range [][2]string{
		{`"k"`, ` "k"`}, {`"k"`, `"\u006b"`}, {`"k"`, `"j","kind":"k"`}, {`"k"`, `"k","x":1`}, {`"k"`, `"k","fix":""`}, {`"k"`, `""`},
		{`"a":1,"b":2`, `"b":2,"a":1`}, {`"a":1`, `"a":1.0`}, {"Z", "+00:00"}, {"}}", "}}\n"},
	} {
		if _, err := ParseEvent([]byte(strings.Replace(good, edit[0], edit[1], 1))); err == nil {
			t.Errorf("accepted %s in place of %s", edit[1], edit[0])
		}
	}
}

func TestEventLimits(t *testing.T) {
	e := Event{Time: testTime, Kind: "k", Message: strings.Repeat("x", MaxEventSize-200)}
	must(e.Draft())
	e.Fix = strings.Repeat("x", 200)
	if _, err := e.Draft(); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v", err)
	}
	e = Event{Time: testTime, Kind: "k", Detail: map[string]any{}}
	e.Detail["loop"] = e.Detail
	if _, err := e.Draft(); err == nil || !strings.Contains(err.Error(), "32 levels") {
		t.Errorf("got %v", err)
	}
}

func FuzzEventKeepsAnyText(f *testing.F) {
	for _, s := range []string{"plain", "\xff\xfe", "\uFFFDff", "\xef\xbf", "\x00\x1b[2J\u009b\"\\"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		raw, err := Event{Seq: 1, Time: testTime, Kind: "k", Resource: s, Detail: map[string]any{s: []string{s}}}.MarshalJSON()
		if errors.Is(err, ErrTooLarge) {
			return
		}
		e, err := ParseEvent(raw)
		if err != nil || e.Resource != s || e.Detail[s].([]any)[0] != s || !utf8.Valid(raw) || bytes.ContainsAny(raw, "\x00\n\x1b\u009b") {
			t.Errorf("%q became %q and then %+v, %v", s, raw, e, err)
		}
	})
}

func TestKeysAgreeWithX509(t *testing.T) {
	private := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(testSeed.Key()))})
	pub := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(public(testSeed)))})
	if !bytes.Equal(private, MarshalPrivateKey(testSeed)) || !bytes.Equal(pub, MarshalPublicKey(public(testSeed))) ||
		must(ParsePrivateKey(private)) != testSeed || !must(ParsePublicKey(pub)).Equal(public(testSeed)) {
		t.Error("the encodings differ")
	}
	for _, text := range [][]byte{nil, private, slices.Concat(pub, pub), pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: make([]byte, 44)})} {
		if _, err := ParsePublicKey(text); err == nil {
			t.Errorf("accepted %q", text)
		}
	}
	if got := fmt.Sprintf("%v %x", testSeed, testSeed); got != "[private key] [private key]" {
		t.Errorf("a seed prints as %s", got)
	}
}
