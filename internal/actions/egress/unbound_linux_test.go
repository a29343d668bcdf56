package egress

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/cordon-run/cordon/internal/secrets/redact"
)

func watchingKey() *redact.Redactor {
	return redact.New(redact.Pair{Name: "KEY", Real: []byte(heldValue), Stand: []byte(heldValue)})
}

func TestAStreamStopsBeforeAValueHoweverItIsCut(t *testing.T) {
	for _, form := range []string{heldValue, base64.StdEncoding.EncodeToString([]byte(heldValue))} {
		text := "before " + form + " after"
		for cut := range len(text) {
			from := io.MultiReader(strings.NewReader(text[:cut]), iotest.OneByteReader(strings.NewReader(text[cut:])))
			sent, err := io.ReadAll(&watchedReader{from: from, watch: watchingKey().Watch()})
			if !errors.Is(err, foundError{"KEY"}) || len(sent) >= len("before ")+leastWithheld {
				t.Fatalf("cut at %d: sent %q, %v", cut, sent, err)
			}
		}
	}
	almost := []byte("a " + heldValue[:15] + " b " + heldValue[:20])
	if err := iotest.TestReader(&watchedReader{from: bytes.NewReader(almost), watch: watchingKey().Watch()}, almost); err != nil {
		t.Fatal(err)
	}
}

func TestAMessageThatEndsLikeAValueDoesNotWait(t *testing.T) {
	r := &watchedReader{from: io.MultiReader(strings.NewReader("ask-"), iotest.ErrReader(errors.New("it read on"))), watch: watchingKey().Watch()}
	if n, err := r.Read(make([]byte, 99)); n != 4 || err != nil {
		t.Fatal(n, err)
	}
}

func clientFrame(first byte, text string) string {
	key := []byte{1, 2, 3, 4}
	frame := append([]byte{first, maskedFrame | byte(len(text))}, key...)
	for i := range len(text) {
		frame = append(frame, text[i]^key[i%4])
	}
	return string(frame)
}

func TestAClientsFramesStopBeforeAValue(t *testing.T) {
	const text, ping = 1, finalFrame | 9
	clean := clientFrame(finalFrame|text, "hello") + clientFrame(text, heldValue[:9]) + clientFrame(finalFrame, "!") + clientFrame(ping, "")
	for _, bad := range []string{
		"",
		clientFrame(finalFrame|text, "a "+heldValue),
		clientFrame(ping, heldValue),
		clientFrame(text, heldValue[:9]) + clientFrame(finalFrame, heldValue[9:]),
	} {
		var sent strings.Builder
		err := watchFrames(&sent, strings.NewReader(clean+bad), watchingKey())
		if sent.String() != clean || errors.Is(err, foundError{"KEY"}) != (bad != "") {
			t.Errorf("after %q: sent %q, %v", bad, sent.String(), err)
		}
	}
}
