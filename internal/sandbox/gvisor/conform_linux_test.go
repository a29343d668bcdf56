package gvisor

import (
	"testing"

	"github.com/cordon-run/cordon/internal/sandbox/sandboxtest"
)

func TestConformance(t *testing.T) {
	if _, err := Find(); err != nil {
		t.Skip(err)
	}
	sandboxtest.Conform(t, Backend{})
}
