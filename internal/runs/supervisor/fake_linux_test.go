package supervisor

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// A Fake is a back end that runs nothing, and fails where it is told to. Its main process ends at once.
type Fake struct {
	// At is called in the methods that can fail, with the method's name. What it returns is their error.
	At   func(method string, spec sandbox.Spec) error
	Made atomic.Int32 // sandboxes
	Open atomic.Int32 // those that are not closed
}

// New implements sandbox.Backend.
func (f *Fake) New() sandbox.Instance {
	f.Made.Add(1)
	f.Open.Add(1)
	return &fake{Fake: f}
}

// A fake is a sandbox and its main process.
type fake struct {
	*Fake
	spec    sandbox.Spec
	network sandbox.Network
	closing sync.Once
}

func (f *fake) at(method string) error { return f.At(method, f.spec) }

func (f *fake) Build(spec sandbox.Spec) (*sandbox.Report, error) {
	f.spec = spec
	if err := f.at("Build"); err != nil {
		return nil, err
	}
	f.network = sandbox.Network{DNSDatagrams: listen(unix.SOCK_DGRAM), DNSStreams: listen(unix.SOCK_STREAM), Proxy: listen(unix.SOCK_STREAM)}
	if f.at("Network") != nil {
		_ = f.network.Proxy.Close()
	}
	return &sandbox.Report{}, nil
}

// listen returns a socket on a free port of the host's loopback.
func listen(kind int) *os.File {
	fd, _ := unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0)
	_, _ = unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}), unix.Listen(fd, 1)
	return os.NewFile(uintptr(fd), "fake")
}

func (f *fake) Socket(bool) (int, error) {
	if err := f.at("Socket"); err != nil {
		return -1, err
	}
	return unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
}

func (f *fake) Close() {
	f.closing.Do(func() {
		f.network.Close()
		f.Open.Add(-1)
	})
}

func (f *fake) NewProcess([3]sandbox.Stream) (sandbox.Process, error) {
	return nil, errors.ErrUnsupported
}
func (f *fake) Wait(func(syscall.Signal)) (sandbox.Exit, error) { return sandbox.Exit{}, f.at("Wait") }
func (f *fake) CanOverlay(string) error                         { return f.at("CanOverlay") }
func (f *fake) Start(sandbox.Command) error                     { return f.at("Start") }
func (f *fake) Freeze() error                                   { return f.at("Freeze") }
func (f *fake) Thaw() error                                     { return f.at("Thaw") }
func (f *fake) Refresh() error                                  { return f.at("Refresh") }
func (f *fake) Cover(sandbox.Cover) error                       { return f.at("Cover") }
func (f *fake) Identity() string                                { return "" }
func (f *fake) Main() sandbox.Process                           { return f }
func (f *fake) Network() sandbox.Network                        { return f.network }
func (f *fake) Files() sandbox.Files                            { return sandbox.Files{} }
func (f *fake) Signal(syscall.Signal)                           {}
func (f *fake) Continue(bool)                                   {}
func (f *fake) Observe() func() []sandbox.Execution             { return func() []sandbox.Execution { return nil } }
func (f *fake) Kill()                                           {}
func (f *fake) End()                                            {}

func (*fake) Usage() sandbox.Usage { return sandbox.Usage{} }
