//go:build !linux

package runcmd

import (
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
)

func ShowChanges(*invoke.Invocation, string) error { return nil }
