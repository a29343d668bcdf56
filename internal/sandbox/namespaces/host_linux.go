package namespaces

import (
	"os"
)

// A Host is a sandbox for another back end to build on. Its main process is a container runtime,
// which may make namespaces and mounts; package hosting has the places that it is given.
// Limits.Disk bounds no single file, and the time limit waits for StartClock.
type Host struct{ *instance }

// HostFiles lead to the runtime. The caller closes them.
type HostFiles struct {
	Config           *os.File // the bundle's config.json, which is empty
	Root             *os.File // the root that it is to serve
	Guests, Consoles *os.File // listeners
	Messages         *os.File // has what init tells the workload, and ends when the time is over
}

// Close closes those that are open.
func (f HostFiles) Close() {
	for _, file := range []*os.File{f.Config, f.Root, f.Guests, f.Consoles, f.Messages} {
		_ = file.Close() // it may be nil, or closed
	}
}

// NewHost is New for a Host.
func (b *Backend) NewHost() Host {
	s := b.New().(*instance)
	s.hosts = true
	return Host{s}
}

// Files may be called once Build has succeeded.
func (h Host) Files() HostFiles { return h.hostFiles }

// CountMemoryFile is that of its limits.Limiter, for a runtime that has started.
func (h Host) CountMemoryFile(name string) bool { return h.Limits.CountMemoryFile(name) }
