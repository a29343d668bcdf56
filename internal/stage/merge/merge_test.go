package merge

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestText(t *testing.T) {
	for _, c := range []struct{ base, ours, theirs, want string }{
		{"a\r\nb\r\nc", "A\r\nb\r\nc", "a\r\nb\r\nC", "A\r\nb\r\nC"},
		{"a\nb\nc\n", "A\nb\nc\n", "A\nb\nC\n", "A\nb\nC\n"},
		{"a\n\nb\nc\n", "a\n\n\nb\nc\n", "a\n\n\nb\nC\n", "a\n\n\nb\nC\n"},
		{"a\nb\nc\n", "a\nB\nc\n", "a\nX\nc\n", "both versions change line 2"},
		{"a\nb\nc\n", "A\nb\nc\n", "a\nB\nc\n", "both versions change lines 1-2"},
		{"", "a", "b", "both versions change line 1"},
		{"a\n", "a\n", "\x00", ErrNotText.Error()},
		{"a\n", "a\n", strings.Repeat("\n", maxLines+1), ErrTooLarge.Error()},
	} {
		got, err := Text([]byte(c.base), []byte(c.ours), []byte(c.theirs))
		if err != nil {
			got = []byte(err.Error())
		}
		if string(got) != c.want {
			t.Errorf("%q, %q: got %q, want %q", c.base, c.ours, got, c.want)
		}
	}
}

func TestManyChanges(t *testing.T) {
	var texts [4][]byte
	for line := range 20000 {
		ours, theirs := line%10 == 0, line%10 == 5
		for i, changed := range []bool{false, ours, theirs, ours || theirs} {
			texts[i] = fmt.Appendln(texts[i], line, changed)
		}
	}
	if got, err := Text(texts[0], texts[1], texts[2]); err != nil || string(got) != string(texts[3]) {
		t.Fatal("not merged:", err)
	}
}

func TestAgreesWithGit(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("needs git")
	}
	dir := t.TempDir()
	for seed := range uint64(400) {
		r := rand.New(rand.NewPCG(seed, 1))
		end := []string{"\n", "\r\n"}[r.IntN(2)]
		fresh := func(n int) (lines []string) {
			for range n {
				lines = append(lines, fmt.Sprint(r.Uint32(), end))
			}
			return lines
		}
		edit := func(lines []string, times int) []string {
			lines = slices.Clone(lines)
			for range times {
				at := r.IntN(len(lines) + 1)
				lines = slices.Replace(lines, at, min(at+r.IntN(3), len(lines)), fresh(r.IntN(3))...)
			}
			return lines
		}
		base := fresh(r.IntN(40))
		for i := 3; i < len(base); i += 7 {
			base[i] = end
		}
		shared := edit(base, r.IntN(2))
		var texts [3][]byte
		for i, lines := range [][]string{base, edit(shared, r.IntN(3)), edit(shared, 1+r.IntN(2))} {
			texts[i] = []byte(strings.Join(lines, ""))
			if r.IntN(8) == 0 {
				texts[i] = []byte(strings.TrimSuffix(string(texts[i]), end))
			}
			if err := os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), texts[i], 0o600); err != nil {
				t.Fatal(err)
			}
		}
		git := exec.Command("git", "merge-file", "-p", "1", "0", "2")
		git.Dir = dir
		want, conflict := git.Output()
		if got, err := Text(texts[0], texts[1], texts[2]); (err != nil) != (conflict != nil) || err == nil && string(got) != string(want) {
			t.Errorf("seed %d: %q: got %q, %v; git gives %q", seed, texts, got, err, want)
		}
	}
}
