package ops

import (
	"crypto/subtle"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// running is the guest's server, if this process is a guest.
var running *Server

// init greets the supervisor and serves. It returns only when a call comes on the pipe, which package guest answers.
func init() {
	if len(os.Args) != 1 || os.Args[0] != Name {
		return
	}
	// Its commands have the same user. This keeps them out of its memory and its pipes.
	if unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) != nil {
		os.Exit(1)
	}
	runtime.GOMAXPROCS(min(2, runtime.GOMAXPROCS(0)))
	var moved map[string]string
	if text := os.Getenv(PlacesVariable); text != "" && json.Unmarshal([]byte(text), &moved) != nil {
		fmt.Fprintln(os.Stderr, PlacesVariable, "is not a JSON object of paths")
		os.Exit(1)
	}
	os.Unsetenv(PlacesVariable)
	var err error
	var greeting []byte // a guest.Reply
	if running, err = Listen(Port, os.Getenv("HOME"), moved); err == nil {
		greeting = []byte(`{"Key":"` + running.Key + `"}`)
	} else { // the tools on the pipe still work
		greeting, _ = json.Marshal(map[string][]byte{"Failure": []byte(err.Error())})
	}
	if _, err := os.Stdout.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(greeting))), greeting...)); err != nil {
		os.Exit(1)
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLIN}}, -1)
	}
}

// Busy reports whether this guest has a process that still runs.
func Busy() bool { return running != nil && len(running.processes.all()) > 0 }

// A Server answers calls.
type Server struct {
	Key  string
	Port int

	listener  *os.File
	calls     atomic.Int32
	places    places
	processes processes
	watchers  watchers
}

// Listen starts a server on a port of 127.0.0.1, or with zero on a free one. moved maps usual paths to real ones.
func Listen(port int, home string, moved map[string]string) (*Server, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") // nothing is lost on loopback, and BBR would pace it
	if err = unix.Bind(fd, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}); err == nil {
		err = unix.Listen(fd, MaxCalls)
	}
	if err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("listen on port %d: %w", port, err)
	}
	if port == 0 {
		address, _ := unix.Getsockname(fd)
		port = address.(*unix.SockaddrInet4).Port
	}
	s := &Server{Key: randomHex(KeySize), Port: port, listener: os.NewFile(uintptr(fd), "listener"), places: newPlaces(home, moved)}
	go s.accept()
	return s, nil
}

// Close stops listening.
func (s *Server) Close() error { return s.listener.Close() }

func randomHex(digits int) string {
	random := make([]byte, digits/2)
	if n, err := unix.Getrandom(random, 0); n != len(random) {
		panic(fmt.Sprint("getrandom: ", err))
	}
	return hex.EncodeToString(random)
}

func (s *Server) accept() {
	raw, err := s.listener.SyscallConn()
	for err == nil {
		err = raw.Read(func(listener uintptr) bool {
			fd, _, err := unix.Accept4(int(listener), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
			switch {
			case errors.Is(err, unix.EAGAIN):
				return false
			case err != nil: // as when descriptors have run out
				time.Sleep(10 * time.Millisecond)
			default:
				_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
				go s.answer(&call{conn: os.NewFile(uintptr(fd), "call")})
			}
			return true
		})
	}
}

// A call is one connection, with its op.
type call struct {
	Op
	conn *os.File // each Write is one whole frame, and os.File keeps those apart
}

func (s *Server) answer(c *call) {
	defer c.conn.Close()
	key := make([]byte, KeySize)
	_ = c.conn.SetReadDeadline(time.Now().Add(10 * time.Second))
	if _, err := io.ReadFull(c.conn, key); err != nil || subtle.ConstantTimeCompare(key, []byte(s.Key)) != 1 {
		return
	}
	_ = c.conn.SetReadDeadline(time.Time{})
	kind, body, err := ReadFrame(c.conn, nil)
	if err != nil || kind != Message || json.Unmarshal(body, &c.Op) != nil {
		return
	}
	if s.calls.Add(1) > MaxCalls && c.Name != ProcessSignal { // a signal is how the others can be ended
		err = Fail(TooMany, "%d calls are running in this sandbox already", MaxCalls)
	} else {
		err = s.do(c)
	}
	s.calls.Add(-1)
	last := Frame(Done, make([]byte, HeadSize))
	if err != nil {
		last, _ = Encode(Failed, Failure{causeOf(err), fmt.Sprintf("%.2000s", swapInText(err.Error(), s.places.toUsual))})
	}
	_, _ = c.conn.Write(last)
	// To close with data unread would reset the connection, and could lose that frame.
	_ = c.conn.SetReadDeadline(time.Now().Add(time.Second))
	_, _ = io.Copy(io.Discard, struct{ io.Reader }{c.conn})
}

func (s *Server) do(c *call) error {
	switch c.Name {
	case ProcessStart:
		return s.start(c)
	case ProcessList:
		return s.processes.list(c)
	case ProcessConnect, ProcessInput, ProcessClose, ProcessSignal, ProcessResize:
		p, err := s.processes.find(c.PID, c.Tag)
		if err != nil {
			return err
		}
		return p.do(c)
	case FileRead:
		return s.read(c)
	case FileWrite:
		return s.write(c)
	case FileStat:
		return s.sendEntry(c, s.places.real(c.Path))
	case FileList:
		return s.list(c)
	case FileMakeDir:
		return s.makeDir(c)
	case FileMove:
		return s.move(c)
	case FileRemove:
		return s.remove(c)
	case FileWatch:
		return s.watch(c)
	case WatcherCreate:
		return s.createWatcher(c)
	case WatcherPoll, WatcherRemove:
		return s.watchers.poll(c)
	}
	return Fail(Invalid, "there is no op %.64q", c.Name)
}

func causeOf(err error) Cause {
	var failure *Failure
	var errno unix.Errno
	switch {
	case errors.As(err, &failure):
		return failure.Cause
	case errors.Is(err, fs.ErrNotExist):
		return NotFound
	case !errors.As(err, &errno):
		return Other
	}
	switch errno {
	case unix.EEXIST, unix.ENOTEMPTY:
		return Exists
	case unix.EACCES, unix.EPERM, unix.EROFS, unix.EBUSY:
		return Denied
	case unix.ENOSPC, unix.EDQUOT, unix.EFBIG:
		return Full
	case unix.EMFILE, unix.ENFILE, unix.EAGAIN, unix.ENOMEM:
		return TooMany
	case unix.EINVAL, unix.ENOTDIR, unix.EISDIR, unix.ENAMETOOLONG, unix.ELOOP, unix.E2BIG, unix.ENOEXEC, unix.ENOTSUP:
		return Invalid
	}
	return Other
}

func (c *call) send(e Event) error {
	frame, err := Encode(Message, e)
	if err == nil {
		_, err = c.conn.Write(frame)
	}
	return err
}

// receive hands over each piece of the caller's data, and fails unless the caller says that it is whole.
func (c *call) receive(take func([]byte) error) error {
	buffer, free := newBuffer()
	defer free()
	for {
		kind, data, err := ReadFrame(c.conn, buffer)
		if err != nil || kind == Done {
			return err
		} else if err := take(data); err != nil {
			return err
		}
	}
}

// onHangUp calls f when the caller has gone, unless stop comes first.
func (c *call) onHangUp(f func()) (stop func()) {
	var waiting sync.WaitGroup
	waiting.Go(func() {
		if _, err := c.conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			f()
		}
	})
	return func() {
		_ = c.conn.SetReadDeadline(time.Now())
		waiting.Wait()
	}
}

// newBuffer returns room for a frame of data. It is not on the heap, where an idle guest would keep it.
func newBuffer() (buffer []byte, free func()) {
	buffer, err := unix.Mmap(-1, 0, HeadSize+MaxData, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return make([]byte, HeadSize+MaxData), func() {}
	}
	return buffer, func() { _ = unix.Munmap(buffer) }
}
