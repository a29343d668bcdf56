package proof

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"
)

func TestWhatIsNotListedIsPrivate(t *testing.T) {
	for _, e := range []Event{
		{Kind: "of-tomorrow", Resource: "PRIVATE", Message: "PRIVATE", Fix: "PRIVATE", Detail: map[string]any{"run": "PRIVATE\xff", "private": []string{"PRIVATE\xff"}}},
		{Kind: KindAction, Type: "of-tomorrow", Resource: "PRIVATE"},
		{Kind: KindAction, Type: "request", Resource: "GET https://a.test:443/PRIVATE", Detail: map[string]any{"secrets": []string{"KEY"}}},
		{Kind: KindAction, Type: "execute", Resource: "shell", Detail: map[string]any{"command": "PRIVATE", "sandbox": "s"}},
		{Kind: KindOutcome, Message: "PRIVATE"},
	} {
		e.Time = time.Now()
		whole, _ := e.MarshalJSON()
		public, text, err := e.Split(strings.Clone)
		_, again, _ := e.Split(strings.Clone)
		leaf, _ := public.MarshalJSON()
		if err != nil || bytes.Contains(leaf, []byte("PRIVATE")) || bytes.Equal(text, again) {
			t.Fatalf("%s, %s, %v", leaf, text, err)
		}
		read, _ := ParseEvent(leaf)
		for _, wrong := range [][]byte{nil, again, bytes.ToLower(text)} {
			if err := read.Join(wrong); !errors.Is(err, ErrPrivateText) {
				t.Errorf("%s took %s", leaf, wrong)
			}
		}
		err = read.Join(text)
		if joined, _ := read.MarshalJSON(); err != nil || !bytes.Equal(joined, whole) {
			t.Errorf("got %s, %v, want %s", joined, err, whole)
		}
	}
}
