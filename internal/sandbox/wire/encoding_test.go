package wire

import (
	"math/rand"
	"reflect"
	"testing"
	"testing/quick"

	"github.com/cordon-run/cordon/internal/sandbox"
)

func roundTrips[T any](t *testing.T, message T) {
	t.Helper()
	data := appendValue(nil, reflect.ValueOf(message))
	if got, err := decode[T](data); err != nil || !reflect.DeepEqual(got, message) {
		t.Fatalf("sent %+v, got %+v, %v", message, got, err)
	}
	for _, cut := range []int{0, len(data) / 2, len(data) - 1} {
		if _, err := decode[T](data[:cut]); err == nil {
			t.Fatalf("%d of %d bytes passed for a message", cut, len(data))
		}
	}
	if _, err := decode[T](append(data, 0)); err == nil {
		t.Fatal("a byte too many passed")
	}
}

func TestEveryFieldArrives(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	for range 100 {
		request, _ := quick.Value(reflect.TypeFor[Request](), random)
		reply, _ := quick.Value(reflect.TypeFor[Reply](), random)
		roundTrips(t, request.Interface().(Request))
		roundTrips(t, reply.Interface().(Reply))
	}
	roundTrips(t, Request{Start: &Start{Command: sandbox.Command{Argv: []string{"\xff\x00", ""}}}})
}

// No commands must not arrive as any command.
func TestEmptyIsNotNil(t *testing.T) {
	roundTrips(t, Request{Setup: &Setup{Commands: []string{}}})
	roundTrips(t, Request{Setup: &Setup{}})
}

func FuzzReply(f *testing.F) {
	f.Add(appendValue(nil, reflect.ValueOf(Reply{Kind: IsReady, Ready: &Ready{Roles: []Role{Proc}, Skipped: []string{"a"}}, Failure: &sandbox.Failure{Text: "b"}})))
	f.Add([]byte{1, 0, 0, 1, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		if reply, err := decode[Reply](data); err == nil {
			roundTrips(t, reply)
		}
	})
}
