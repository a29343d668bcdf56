package credential

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const (
	lowers, uppers, digits = "abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789"
	draws                  = 50 // of each set's random characters
)

var alphabets = map[string]string{
	"hex": digits + "abcdef", "num": digits, "b32": uppers + "234567", "b36": lowers + digits, "low": lowers,
	"b62": lowers + uppers + digits, "b64": lowers + uppers + digits + "+/", "url": lowers + uppers + digits + "-_",
}

// A sample is a file, and where its credentials are.
type sample struct {
	name, text string
	marked     []Finding
}

func readSamples(t testing.TB, set string, seed uint64) (samples []sample) {
	data, err := os.ReadFile("testdata/" + set + ".txt")
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(seed, 1))
	text := strings.ReplaceAll(string(data), "‹uuid›", "‹hex 8›-‹hex 4›-4‹hex 3›-a‹hex 3›-‹hex 12›")
	text = regexp.MustCompile(`‹[a-z0-9]+ \d+›`).ReplaceAllStringFunc(text, func(macro string) string {
		kind, count, _ := strings.Cut(strings.Trim(macro, "‹›"), " ")
		size, _ := strconv.Atoi(count)
		drawn := make([]byte, size)
		for i := range drawn {
			drawn[i] = alphabets[kind][random.IntN(len(alphabets[kind]))]
		}
		return string(drawn)
	})
	for _, file := range strings.Split(text, "\n-- ")[1:] {
		name, body, _ := strings.Cut(file, " --\n")
		samples = append(samples, unmark(name, body+"\n"))
	}
	if len(samples) == 0 {
		t.Fatalf("%s has no files", set)
	}
	return samples
}

func unmark(name, text string) sample {
	s := sample{name: name}
	for part := range strings.SplitSeq(text, "»") {
		plain, value, marked := strings.Cut(part, "«")
		s.text += plain + value
		if marked {
			s.marked = append(s.marked, Finding{Start: len(s.text) - len(value), End: len(s.text)})
		}
	}
	return s
}

type tally struct{ credentials, missed, plainLines, changed int }

// count takes a credential for missed unless a finding covers all of it, and a line for changed if a finding lies outside its credentials.
func (n *tally) count(s sample, report func(kind string, line int)) {
	found, start := InFile(s.name, []byte(s.text)), 0
	for line := range strings.Lines(s.text) {
		number := strings.Count(s.text[:start], "\n") + 1
		end, plain := start+len(line), strings.TrimSpace(line) != ""
		for _, m := range s.marked {
			if m.Start < start || m.Start >= end {
				continue
			}
			n.credentials, plain = n.credentials+1, false
			if !slices.ContainsFunc(found, func(f Finding) bool { return f.Start <= m.Start && m.End <= f.End }) {
				n.missed++
				report("missed", number)
			}
		}
		if plain {
			n.plainLines++
		}
		if slices.ContainsFunc(found, func(f Finding) bool {
			return start <= f.Start && f.Start < end && !slices.ContainsFunc(s.marked, func(m Finding) bool { return m.Start <= f.Start && f.End <= m.End })
		}) {
			n.changed++
			report("changed", number)
		}
		start = end
	}
}

// TestErrorRates gives the figures in docs/credentials.md. Its bounds are in thousandths.
func TestErrorRates(t *testing.T) {
	for _, set := range []struct {
		name            string
		missed, changed int
	}{{"tuning", 5, 0}, {"held-out", 65, 20}} {
		var n tally
		errors := map[string]int{}
		for seed := range uint64(draws) {
			for _, s := range readSamples(t, set.name, seed) {
				n.count(s, func(kind string, line int) {
					errors[fmt.Sprintf("%s in line %d of %s", kind, line, s.name)]++
				})
			}
		}
		for what, times := range errors {
			t.Logf("%d of %d times %s", times, draws, what)
		}
		t.Logf("%s: %d credentials, %.1f%% missed; %d other lines, %.1f%% changed", set.name,
			n.credentials/draws, 100*float64(n.missed)/float64(n.credentials), n.plainLines/draws, 100*float64(n.changed)/float64(n.plainLines))
		if n.missed*1000 > set.missed*n.credentials || n.changed*1000 > set.changed*n.plainLines {
			t.Errorf("%s: more errors than the docs say", set.name)
		}
	}
}
