// Cordon runs an untrusted command confined, with its writes staged, its
// network denied by default, and each outward action on record.
package main

import (
	"os"

	"github.com/cordon-run/cordon/internal/frontend/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
