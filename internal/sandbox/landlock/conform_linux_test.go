package landlock

import (
	"testing"

	"github.com/cordon-run/cordon/internal/sandbox/sandboxtest"
)

func needLandlock(t *testing.T) {
	if err := Check(); err != nil {
		t.Skip(err)
	}
}

// eachABI runs a test with all that the kernel has, and with what Linux 6.8 has.
func eachABI(t *testing.T, test func(*testing.T, Backend)) {
	needLandlock(t)
	t.Run("newest", func(t *testing.T) { test(t, Backend{}) })
	t.Run("ABI 4", func(t *testing.T) { test(t, Backend{MostABI: leastABI}) })
}

func TestConformance(t *testing.T) {
	eachABI(t, func(t *testing.T, b Backend) { sandboxtest.Conform(t, b) })
}
