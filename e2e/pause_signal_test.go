//go:build linux

package e2e

import (
	"fmt"
	"syscall"
	"testing"
)

func TestASignalEndsAPausedRun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	for _, by := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP} {
		b := u.background("env", "--default-signal", "cordon", "run", "--", "sh", "-c",
			`trap 'echo acted >handler' TERM INT HUP; echo work >file; echo "run $CORDON_RUN."; sleep 300 & wait`)
		id := u.hears(b, `run (\w+)\.`)
		u.cordon("pause").exits(0)
		u.hears(b, "this run is frozen")
		must(t, b.Process.Signal(by))
		u.eventually("the end of the run", func() bool {
			select {
			case <-b.ended:
				return true
			default:
				return false
			}
		})
		if status := b.status(); status != 128+int(by) {
			t.Fatalf("%v: status %d", by, status)
		}
		u.cordon("diff", id).exits(0).says("+work").omits("acted")
		u.cordon("log", id, "--verify").exits(0)
		u.proved(id, "").says(fmt.Sprint("status ", 128+int(by)))
		u.cordon("resume").exits(0)
	}
}
