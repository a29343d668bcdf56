package console

import (
	"encoding/json"
	"fmt"
	"testing"
)

func TestACardKeepsEveryDigit(t *testing.T) {
	got := fmt.Sprint(fieldsOf(json.RawMessage(`{"id":18446744073709551615,"ids":[9007199254740993]}`)))
	if want := "[{id 18446744073709551615} {ids [9007199254740993]}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
