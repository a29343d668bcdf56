package reach

import (
	"fmt"
	"strings"

	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// The ports of cordon serve and cordon console, unless they are given others.
const (
	ServePort   = 7468
	ConsolePort = 7469
)

// CheckPublishable refuses a port at which a console answers, even while none runs. A page from
// there has the console's origin, and its open tab or service worker could use the next session.
func CheckPublishable(s *statedir.Dir, port uint16) error {
	last, _, err := store.Consoles.Read(s.Store, store.LastConsole)
	if err != nil {
		return err
	}
	if port == ServePort || port == ConsolePort || strings.HasSuffix(last, fmt.Sprintf(":%d", port)) {
		return &statedir.StateError{
			Msg:  fmt.Sprintf("network.publish: port %d is the console's, and a browser would take the run's page for the console", port),
			Hint: "publish another port",
		}
	}
	return nil
}
