package adapter_test

import (
	"context"
	"errors"
	"log"
	"os"
	"strings"

	"github.com/cordon-run/cordon/adapter"
)

// A ledger keeps its tenants in memory, and has rules of its own for a write.
type ledger struct{ adapter.Memory }

func (l ledger) Execute(ctx context.Context, tenant string, a adapter.Action) error {
	if a.Type == "SEND" {
		return errors.New("the mail server went away")
	}
	return l.Memory.Execute(ctx, tenant, a)
}

func ExampleFromSystem() {
	// A program passes os.Stdin.
	requests := strings.NewReader(`{"id": 1, "method": "tenant.create", "params": {"tenant": "acme", "seed": {"o1": {"n": 9007199254740993}}}}
{"method": "notifications/cancelled", "params": {"requestId": 1}}
{"id": 2, "method": "call", "params": {"tenant": "acme", "tool": "execute", "args": {"type": "PAY", "system": "books", "id": "o2", "after": {"n": 1}}}}
{"id": 3, "method": "call", "params": {"tenant": "acme", "tool": "execute", "args": {"type": "SEND", "system": "books", "id": "o3", "after": {}}}}
{"id": 4, "method": "state", "params": {"tenant": "acme"}}
{"id": 5, "method": "state", "params": {"tenant": "other"}}`)
	if err := adapter.Serve(context.Background(), requests, os.Stdout, adapter.FromSystem("ledger", ledger{adapter.Memory{}}, "books")); err != nil {
		log.Fatal(err)
	}
	// Output:
	// {"id":1,"jsonrpc":"2.0","result":null}
	// {"id":2,"jsonrpc":"2.0","result":{"id":"o2"}}
	// {"error":{"code":-32603,"message":"the mail server went away"},"id":3,"jsonrpc":"2.0"}
	// {"id":4,"jsonrpc":"2.0","result":{"o1":{"n":9007199254740993},"o2":{"n":1}}}
	// {"error":{"code":1,"message":"refused: there is no tenant \"other\""},"id":5,"jsonrpc":"2.0"}
}
