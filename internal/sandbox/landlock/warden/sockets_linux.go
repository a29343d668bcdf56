package warden

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/freezer"
	"github.com/cordon-run/cordon/internal/sandbox/keeper"
	"github.com/cordon-run/cordon/internal/sandbox/landlock/exchange"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// The workload never binds, listens or connects. The warden makes each socket and keeps a copy until it has done that
// for it, since containers forbid taking a descriptor from a process. A call's descriptor only chooses among those copies.

type network struct {
	w    *warden
	conn *exchange.Conn
	pass [8]byte // see guard

	mu        sync.Mutex // guards the rest, and every socket
	sockets   map[uint64]*socket
	collectAt int
	listeners []*listener
	bound     map[identity]bool // the socket files that the workload has made
	abstract  map[string]int    // by file, the watcher of the socket that is bound to it
}

type socket struct {
	fd           int // -1 once the warden has no more to do with it
	family, kind int
	local, peer  []byte // as the workload is told them, unless nil
	at           address
	holder       int  // keeps a port of the host for it, unless -1
	shares       bool // it has asked for SO_REUSEPORT
	listening    bool
	connecting   bool
	failure      error // of a connection that was left to finish
	datagrams    *datagrams
}

const leastCollected = 256

func (w *warden) openNetwork() (err error) {
	n := &w.network
	n.w, n.collectAt = w, leastCollected
	n.sockets, n.bound, n.abstract = map[uint64]*socket{}, map[identity]bool{}, map[string]int{}
	if _, err := unix.Getrandom(n.pass[:], 0); err != nil {
		return err
	}
	if n.conn, err = wire.NewConn[exchange.Message, exchange.Message](exchangeFD); err == nil {
		go n.serveSupervisor()
	}
	return err
}

func (n *network) answer(c caller) (int, error) {
	switch c.Call {
	case unix.SYS_CONNECT:
		return later(c, n.connect)
	case unix.SYS_SOCKETPAIR:
		return 0, makePair(c)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if c.Call == unix.SYS_SOCKET {
		return n.create(c)
	}
	s, err := n.socketOf(c)
	switch {
	case c.Call == unix.SYS_GETSOCKNAME || c.Call == unix.SYS_GETPEERNAME:
		return 0, n.tellName(c, s)
	case c.Call == unix.SYS_SETSOCKOPT: // the real option is the guard's
		if value, _ := c.read(c.Args[3], 4); err == nil && value != nil {
			s.shares = binary.NativeEndian.Uint32(value) != 0
		}
		return 0, nil
	case c.Call == unix.SYS_BIND && err == nil:
		return 0, n.bind(c, s)
	case c.Call == unix.SYS_LISTEN && err == nil:
		return 0, n.listen(s, c.int(1))
	case c.Call == unix.SYS_BIND || c.Call == unix.SYS_LISTEN:
		return 0, err
	case c.Call == unix.SYS_GETSOCKOPT && err == nil && s.failure != nil:
		return 0, c.write(piece{c.Args[3], word(int(unix.ECONNREFUSED))}, piece{c.Args[4], word(4)})
	case c.Call != unix.SYS_GETSOCKOPT && err == nil && s.datagrams != nil:
		return n.transfer(c, s)
	}
	return 0, keeper.ErrContinue // it reads an error, or uses a socket that can reach only its peer
}

func word(value int) []byte { return binary.NativeEndian.AppendUint32(nil, uint32(value)) }

// socketOf returns the socket in a call's first argument. For one that the warden did not make, the error is EINVAL.
func (n *network) socketOf(c caller) (*socket, error) {
	var info unix.Stat_t
	switch err := unix.Stat(c.fd(c.int(0)), &info); {
	case err != nil:
		return nil, unix.EBADF
	case info.Mode&unix.S_IFMT != unix.S_IFSOCK:
		return nil, unix.ENOTSOCK
	case n.sockets[info.Ino] == nil:
		return nil, unix.EINVAL
	}
	return n.sockets[info.Ino], nil
}

const socketFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC

func (n *network) create(c caller) (number int, err error) {
	if len(n.sockets) >= n.collectAt {
		n.collect()
	}
	flags, protocol, number := c.int(1)&socketFlags, c.int(2), -1
	s := &socket{family: c.int(0), kind: c.int(1) &^ socketFlags, holder: -1}
	internet := s.family == unix.AF_INET || s.family == unix.AF_INET6
	switch {
	case s.family == unix.AF_UNIX && (s.kind == unix.SOCK_STREAM || s.kind == unix.SOCK_SEQPACKET),
		internet && s.kind == unix.SOCK_STREAM && (protocol == 0 || protocol == unix.IPPROTO_TCP):
		s.fd, err = newSocket(s.family, s.kind|flags)
	case internet && s.kind == unix.SOCK_DGRAM && (protocol == 0 || protocol == unix.IPPROTO_UDP):
		err, number = n.newDatagrams(s, flags), freeDatagramFD(c)
	case s.family == unix.AF_NETLINK && protocol == unix.NETLINK_ROUTE:
		err, number = n.newDatagrams(s, flags), freeDatagramFD(c)
		s.local = netlinkName(netlinkPort)
	default:
		err = unix.EPROTONOSUPPORT
	}
	if err != nil {
		return 0, err
	}
	id, _ := identify(s.fd)
	n.sockets[id.inode] = s
	given, err := c.give(s.fd, flags, number)
	if err != nil && number >= 0 { // it is above the caller's limit
		return c.give(s.fd, flags, -1)
	}
	return given, err
}

func newSocket(family, kind int) (int, error) {
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err == nil && family == unix.AF_INET6 {
		_ = unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_V6ONLY, 0) // without it, binding and connecting fail
	}
	return fd, err
}

// makePair gives sequenced packets for datagrams. They differ in that a send cannot name another socket.
func makePair(c caller) error {
	if c.int(1)&^socketFlags != unix.SOCK_DGRAM {
		return unix.ESOCKTNOSUPPORT
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|c.int(1)&socketFlags|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	first, errFirst := c.handOver(ends[0], nil, c.int(1))
	second, err := c.handOver(ends[1], nil, c.int(1))
	if err := errors.Join(errFirst, err); err != nil {
		return err
	}
	return c.write(piece{c.Args[3], append(word(first), word(second)...)})
}

// release closes the warden's copy, so that the workload's close is the last.
func (s *socket) release() {
	closeAll(s.fd, s.holder)
	s.fd, s.holder = -1, -1
}

// collect forgets the sockets that no process has any more.
func (n *network) collect() {
	held := map[string]bool{}
	for _, pid := range n.w.members.List() {
		dir := "/proc/" + strconv.Itoa(pid) + "/fd/"
		for _, fd := range freezer.NumbersIn(dir) {
			name, _ := os.Readlink(dir + strconv.Itoa(fd))
			held[name] = true
		}
	}
	for inode, s := range n.sockets {
		if !s.connecting && !held[fmt.Sprintf("socket:[%d]", inode)] {
			s.release()
			s.datagrams.close()
			delete(n.sockets, inode)
		}
	}
	n.collectAt = max(leastCollected, 2*len(n.sockets))
}

// A watcher is an epoll instance that has one socket. It does not keep that open, and so shows whether anyone else does.
func newWatcher(fd int) (int, error) {
	watcher, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err == nil {
		err = unix.EpollCtl(watcher, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{})
	}
	return watcher, err
}

func isOpen(watcher int) bool {
	text, _ := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(watcher))
	return strings.Contains(string(text), "\ntfd:")
}

// readName copies the address of a call.
func readName(c caller, at uint64, size int) ([]byte, error) {
	if size < 2 || size > unix.SizeofSockaddrAny+16 {
		return nil, unix.EINVAL
	}
	return c.read(at, size)
}

// namePieces puts an address where a call asked for one, as far as there is room.
func namePieces(c caller, name []byte, at, sizeAt uint64) ([]piece, error) {
	if at == 0 {
		return nil, nil
	}
	room, err := c.read(sizeAt, 4)
	if err != nil {
		return nil, err
	}
	return []piece{{at, name[:min(len(name), int(binary.NativeEndian.Uint32(room)))]}, {sizeAt, word(len(name))}}, nil
}

func (n *network) tellName(c caller, s *socket) error {
	var name []byte
	switch {
	case s == nil && c.Call == unix.SYS_GETSOCKNAME:
		name = n.nameOfAccepted(c)
	case s == nil:
	case c.Call == unix.SYS_GETSOCKNAME:
		name = s.local
	case s.datagrams != nil && s.peer == nil, s.connecting && portIn(unix.Getpeername(s.fd)) == 0:
		return unix.ENOTCONN
	default:
		name = s.peer
	}
	if name == nil {
		return keeper.ErrContinue
	}
	pieces, err := namePieces(c, name, c.Args[1], c.Args[2])
	if err != nil {
		return err
	}
	return c.write(pieces...)
}

func (n *network) bind(c caller, s *socket) error {
	name, err := readName(c, c.Args[1], c.int(2))
	switch {
	case err != nil:
		return err
	case s.fd < 0 || s.connecting || s.at.Port != 0:
		return unix.EINVAL
	case s.family == unix.AF_NETLINK:
		return nil
	case s.family == unix.AF_UNIX:
		return n.bindFile(c, s, name)
	}
	at, err := parseAddress(s.family, name)
	if err != nil {
		return err
	}
	return n.bindPort(s, at)
}

func (n *network) listen(s *socket, backlog int) (err error) {
	switch {
	case s.listening:
		return nil
	case s.datagrams != nil:
		return unix.EOPNOTSUPP
	case s.fd < 0 || s.connecting:
		return unix.EINVAL
	case s.family == unix.AF_UNIX && s.local == nil: // SO_PASSCRED can have given it an abstract name, which the host could reach
		return unix.EINVAL
	case s.family == unix.AF_UNIX:
		err = unix.Listen(s.fd, backlog)
	default:
		err = n.listenOnPort(s, backlog)
	}
	if err == nil {
		s.listening = true
		s.release()
	}
	return err
}

func (n *network) connect(c caller) (int, error) {
	name, err := readName(c, c.Args[1], c.int(2))
	if err != nil {
		return 0, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	s, err := n.socketOf(c)
	switch {
	case errors.Is(err, unix.EINVAL):
		return 0, unix.EISCONN
	case err != nil:
		return 0, err
	case s.connecting:
		return 0, unix.EALREADY
	case s.failure != nil:
		return 0, s.failure
	case s.fd < 0:
		return 0, unix.EISCONN
	case s.family == unix.AF_NETLINK:
		return 0, nil
	case s.datagrams != nil:
		return 0, n.connectDatagrams(s, name)
	case s.family == unix.AF_UNIX:
		return 0, n.connectFile(c, s, name)
	}
	return 0, n.connectPort(c, s, name)
}

// waiting runs something slow without the lock. Nothing else touches the socket meanwhile.
func (n *network) waiting(s *socket, slow func() error) error {
	s.connecting = true
	n.mu.Unlock()
	err := slow()
	n.mu.Lock()
	s.connecting = false
	return err
}

// fileOf returns the path in an address. An abstract name stands for a file in the sandbox's folder, so the host's are out of reach and it has none.
func (n *network) fileOf(name []byte) (path string, abstract bool, err error) {
	switch {
	case binary.NativeEndian.Uint16(name) != unix.AF_UNIX || len(name) == 2:
		return "", false, unix.EINVAL
	case name[2] == 0:
		sum := sha256.Sum256(name)
		return string(n.w.dir) + "/" + hex.EncodeToString(sum[:16]), true, nil
	}
	return unix.ByteSliceToString(name[2:]), false, nil
}

func (n *network) bindFile(c caller, s *socket, name []byte) error {
	path, abstract, err := n.fileOf(name)
	if err != nil {
		return err
	}
	cut := strings.LastIndexByte(path, '/') + 1
	dir, err := c.find(unix.AT_FDCWD, path[:cut]+".", unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if watcher, known := n.abstract[path]; known && !isOpen(watcher) {
		closeAll(watcher)
		delete(n.abstract, path)
		_ = unix.Unlink(path)
	} else if !abstract && n.w.rightsTo(dir)&mayChange == 0 {
		return unix.EACCES
	}
	_ = unix.Fchmod(s.fd, 0o777&^uint32(field(c.proc("status"), "Umask", 8))) // the file gets the socket's mode
	if err := unix.Bind(s.fd, &unix.SockaddrUnix{Name: fdPath(dir) + "/" + path[cut:]}); err != nil {
		return err
	}
	s.local = name
	if abstract {
		n.abstract[path], err = newWatcher(s.fd)
	} else {
		s.local = append(name[:2:2], path+"\x00"...)
	}
	var info unix.Stat_t
	if unix.Fstatat(dir, path[cut:], &info, unix.AT_SYMLINK_NOFOLLOW) == nil {
		n.bound[identity{info.Dev, info.Ino}] = true
	}
	return err
}

func (n *network) connectFile(c caller, s *socket, name []byte) error {
	path, abstract, err := n.fileOf(name)
	if err != nil {
		return err
	} else if _, known := n.abstract[path]; abstract && !known {
		return unix.ECONNREFUSED
	}
	file, err := c.find(unix.AT_FDCWD, path, 0)
	if err != nil {
		return err
	}
	defer unix.Close(file)
	if !abstract && !n.mayReach(file) {
		return unix.EACCES
	}
	err = n.waiting(s, func() error { return unix.Connect(s.fd, &unix.SockaddrUnix{Name: fdPath(file)}) })
	if err == nil {
		s.peer = name
		s.release()
	}
	return err
}

// mayReach asks for the place of the workload's own sockets too, as the number of one that was removed can pass to the host's.
func (n *network) mayReach(file int) bool {
	id, _ := identify(file)
	rights := n.w.rightsTo(file)
	return rights&mayConnect != 0 || rights&mayChange != 0 && n.bound[id]
}
