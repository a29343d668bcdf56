package store

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

func recorded(s *Store) (all proof.Commands) {
	for _, e := range events(s, "r") {
		if e.Kind == proof.KindCommands {
			c := proof.CommandsIn(e)
			all.List, all.Full, all.LeftOut = append(all.List, c.List...), all.Full || c.Full, all.LeftOut+c.LeftOut
		}
	}
	return all
}

func TestCommandsComeBackAsTheyWere(t *testing.T) {
	s, l := newLog(t)
	want := []proof.Command{
		{Time: time.Unix(5, 6).UTC(), Argv: []string{"a", "", "\xff\x1b", `\u0000`}, Dir: "/\xfe", Exec: true},
		{Time: time.Unix(7, 0).UTC(), Argv: []string{}, Cut: true},
	}
	// These take the most room in an event, and fill several.
	want = append(want, slices.Repeat([]proof.Command{{Time: time.Unix(8, 0).UTC(), Argv: []string{strings.Repeat("\xff\x01", 4000)}}}, 40)...)
	r := l.RecordCommands()
	for _, c := range want {
		r.Add(c)
	}
	r.Close()
	check(l.Close(nil))
	equal(t, recorded(s), proof.Commands{List: want})
}

func TestACommandIsCutOnlyAfterItsSecretsAreOut(t *testing.T) {
	const secret = "a-held-value"
	_, l := newLog(t)
	l.ConcealWith(func(text string) string { return strings.ReplaceAll(text, secret, "[placeholder]") })
	padding := strings.Repeat(".", maxCommandSize-6)
	got := l.Command(proof.Command{Argv: []string{padding + secret, "more"}, Dir: "/" + secret})
	equal(t, got, proof.Command{Argv: []string{padding + "[place"}, Dir: "/[placeholder]", Cut: true})
}

func TestAFullRecordSaysWhatItLeftOut(t *testing.T) {
	for name, fill := range map[string]func(*CommandRecorder){
		"count": func(r *CommandRecorder) { r.count = 2 },
		"size":  func(r *CommandRecorder) { r.size = 100 },
	} {
		s, l := newLog(t)
		r := l.RecordCommands()
		fill(r)
		for range 5 {
			r.Add(proof.Command{Argv: []string{"true"}})
		}
		check(l.Flush())
		before := recorded(s) // as after a crash
		r.Close()
		check(l.Close(nil))
		if after := recorded(s); !before.Full || len(after.List) != 2 || after.LeftOut != 3 {
			t.Errorf("by %s: %+v, then %+v", name, before, after)
		}
	}
}
