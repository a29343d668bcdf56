package namespaces

import (
	"testing"

	"github.com/cordon-run/cordon/internal/sandbox/sandboxtest"
)

func TestConformance(t *testing.T) { sandboxtest.Conform(t, &Backend{}) }
