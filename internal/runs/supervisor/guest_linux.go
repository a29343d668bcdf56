package supervisor

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage"
)

// A Guest is a run for a disposable sandbox, as whoever keeps that sandbox uses it.
type Guest struct{ *Run }

// Dial connects to the guest.
func (g Guest) Dial(permit gate.Permit) (*net.TCPConn, error) {
	return g.proxy.DialGuest(permit, guest.Port, g.box.Socket)
}

// Visit takes a connection to a port of the sandbox through the gate. A pause cuts it.
func (g Guest) Visit(ctx context.Context, by gate.Principal, port uint16) (net.Conn, error) {
	return g.proxy.Visit(ctx, by, gate.Preview{Contract: g.Contract, Port: port, Own: port == guest.Port || port == sandbox.GatePort || port == sandbox.DNSPort}, g.box.Socket)
}

// Narrow replaces the filter over the contract's network, which may be nil, and cuts the connections that are open.
func (g Guest) Narrow(f *contract.Filter) error {
	g.proxy.Narrow(f)
	return g.noteFilter(f)
}

func (x *Run) noteFilter(f *contract.Filter) error {
	detail := map[string]any{}
	if f != nil {
		detail = map[string]any{"allow": f.Allow.String(), "deny": f.Deny.String(), "closed": f.Closed}
	}
	return x.log.Append(proof.Event{Kind: proof.KindFilter, Detail: detail})
}

// Pipes is that of Run. To wait for its output takes no thread, of which a process has only so many.
func (g Guest) Pipes() sandbox.Files {
	pipes := g.Run.Pipes()
	// Go decides how it will wait for a file when that is opened.
	if fd, err := unix.FcntlInt(pipes.Stdout.Fd(), unix.F_DUPFD_CLOEXEC, 0); err == nil {
		_, _ = unix.SetNonblock(fd, true), pipes.Stdout.Close()
		pipes.Stdout = os.NewFile(uintptr(fd), "replies")
	}
	return pipes
}

// Seed returns what its placeholders were made from.
func (g Guest) Seed() standin.Key { return g.seed }

// HasMounts reports whether it sees its disk at the usual paths, and not at the real one.
func (g Guest) HasMounts() bool { return g.box.Network().Exchange == nil }

// Usage says what its processes take.
func (g Guest) Usage() sandbox.Usage { return g.box.Usage() }

// Freeze stops its processes until thaw.
func (g Guest) Freeze() (thaw func(), err error) { return g.freeze() }

// Stage returns the run's copy of a staged workspace, or "", and a digest of the files that it began from.
// It is called before Complete. The copy is there until the functions of OnStop have returned.
func (g Guest) Stage() (dir, base string, err error) {
	if g.staged == nil || g.Contract.Files.Workspace != contract.Staged {
		return "", "", nil
	}
	return copyAndBase(g.staged)
}

func copyAndBase(s *stage.Stage) (dir, base string, err error) {
	version, err := s.LoadVersion(s.Rec.Now)
	if err != nil {
		return "", "", err
	}
	sum := sha256.New()
	for _, file := range version.Files {
		if !strings.HasPrefix(file.Path+"/", ".git/") {
			_, _ = fmt.Fprintf(sum, "%q %d %s %q\n", file.Path, file.Type, file.Digest, file.Target)
		}
	}
	return s.Trees()[0].Dir, fmt.Sprintf("%x", sum.Sum(nil)), nil
}
