package stage

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/record"
)

// A clockSetting says how the clock that stamps files stands against one that cannot be set.
type clockSetting struct {
	Boot     string
	BootedAt int64 // by the settable clock, so it moves just as far as that is set
}

// readClock errs towards an early BootedAt, so that a delay in it never looks like a clock set back afterwards.
func readClock() clockSetting {
	now := time.Now().UnixNano()
	return clockSetting{Boot: record.Boot(), BootedAt: now - uptime()}
}

// uptime counts the time that the machine was suspended too.
func uptime() int64 {
	var up unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &up)
	return up.Nano()
}

// EarliestEdit returns a ctime that each edit since the snapshot is later than, even if the clock has been set back.
func (v *Version) EarliestEdit() int64 {
	up := uptime()
	bootedAt := time.Now().UnixNano() - up
	switch v.Clock.Boot {
	case "": // a converted stage
		return v.Taken
	case record.Boot():
		return v.Taken - max(0, v.Clock.BootedAt-bootedAt)
	default:
		return min(v.Taken, bootedAt)
	}
}
