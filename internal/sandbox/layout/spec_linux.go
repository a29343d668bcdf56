package layout

import (
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
)

// Spec is the sandbox that shows the layout, under a contract's commands, limits and waivers.
func (l *Layout) Spec(c *contract.Contract) sandbox.Spec {
	return sandbox.Spec{Root: l.Root, Commands: c.Commands, Path: l.Get("PATH"), Limits: Limits(c.Limits), Waive: sandbox.Waivers{
		Landlock: c.Waives(contract.WaiveLandlock), Seccomp: c.Waives(contract.WaiveSeccomp),
		UnixSockets: c.Waives(contract.WaiveUnixSockets), Processes: c.Waives(contract.WaiveProcesses),
	}}
}

// Limits are a contract's limits as a back end takes them.
func Limits(stated contract.Limits) sandbox.Limits {
	l := sandbox.Limits{Time: stated.Time}
	l.Memory, l.NoDefault.Memory = limit(stated.Memory, stated.KeepDefault.Memory)
	l.Disk, l.NoDefault.Disk = limit(stated.Disk, stated.KeepDefault.Disk)
	l.Processes, l.NoDefault.Processes = limit(stated.Processes, stated.KeepDefault.Processes)
	return l
}

func limit[T int | int64](stated T, keepDefault bool) (bound T, noDefault bool) {
	if stated != contract.Unlimited {
		bound = stated
	}
	return bound, stated != 0 && !keepDefault
}
