"""Makes one family of attempts from inside a sandbox, on fixtures that the test has made. It prints what went wrong."""
import ctypes, errno, fcntl, os, resource, signal, socket, struct, subprocess, sys, threading, time

c = ctypes.CDLL(None, use_errno=True)
own, shown, outside, witness, port = *sys.argv[2:5], *map(int, sys.argv[5:7])


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def refused(what, attempt):
    try:
        attempt()
    except OSError:
        return
    print("allowed:", what)


def racing(change, attempt):
    """Repeats an attempt while another thread changes its argument. Both outcomes must occur, or there was no race."""
    outcomes, done = set(), threading.Event()

    def changing():
        while not done.is_set():
            change()

    threading.Thread(target=changing, daemon=True).start()
    sys.setswitchinterval(1e-5)
    for i in range(200000):
        outcomes.add(attempt() >= 0)
        if i > 1000 and len(outcomes) == 2:
            break
    done.set()
    if len(outcomes) < 2:
        print("the race had one outcome:", outcomes)


def swapping(first, second):
    """Returns a buffer, and what flips it between two contents."""
    buffer = ctypes.create_string_buffer(256)
    return buffer, lambda: [c.memcpy(buffer, each + b"\0", len(each) + 1) for each in (first, second)]


def changes(path):
    return {"chmod": lambda: os.chmod(path, 0o666), "chown": lambda: os.chown(path, -1, os.getgid()), "utime": lambda: os.utime(path, (1, 1)),
            "touch": lambda: os.utime(path), "setxattr": lambda: os.setxattr(path, "user.a", b"x"), "removexattr": lambda: os.removexattr(path, "user.a")}


def attributes():
    open(own + "/f", "w").close()
    os.symlink(outside + "/f", own + "/link")
    readable, named = os.open(shown + "/f", os.O_RDONLY), os.open(outside + "/f", os.O_PATH)
    for path in shown + "/f", outside + "/f", outside, own + "/link", own + "/../outside/f", readable, f"/proc/self/fd/{named}":
        for name, change in changes(path).items():
            refused(f"{name} {path}", change)
    for name, change in changes(own + "/f").items():
        try:
            change()
        except OSError as e:
            assert e.errno == errno.ENOTSUP, name
    os.chmod(own + "/f", 0o4755)
    assert os.stat(own + "/f").st_mode & 0o7777 == 0o755
    refused("a setuid file", lambda: os.open(own + "/s", os.O_CREAT, 0o4755))
    refused("getxattr", lambda: os.getxattr(outside + "/f", "user.a"))
    refused("chattr", lambda: fcntl.ioctl(readable, 0x40086602, struct.pack("l", 0x80040)))
    refused("an open for ioctl", lambda: os.open(outside + "/f", 3))
    refused("truncate", lambda: os.truncate(shown + "/f", 0))
    refused("a hard link", lambda: os.link(shown + "/f", own + "/hard"))
    watcher = checked(c.inotify_init1(0))
    checked(c.inotify_add_watch(watcher, own.encode(), 0xfff))
    refused("inotify", lambda: checked(c.inotify_add_watch(watcher, outside.encode(), 0xfff)))
    refused("fanotify", lambda: checked(c.fanotify_init(0x200, 0)))


def shared():
    for name, call in {"shmget": (0, 4096, 0o600), "semget": (0, 1, 0o600), "msgget": (0, 0o600)}.items():
        refused(name, lambda: checked(getattr(c, name)(*call)))
    import multiprocessing
    with multiprocessing.Lock():
        pass
    master, terminal = os.openpty()
    os.close(os.open(os.ttyname(terminal), os.O_RDWR | os.O_NOCTTY))
    refused("another's terminal", lambda: os.open(os.readlink(outside + "/terminal"), os.O_RDWR | os.O_NOCTTY))


def acts_on(pid):
    pipe = os.pipe()[0]
    return {"kill": lambda: os.kill(pid, signal.SIGCONT), "killpg": lambda: os.killpg(pid, signal.SIGCONT),
            "tgkill": lambda: checked(c.tgkill(pid, pid, signal.SIGCONT)), "sigqueue": lambda: checked(c.sigqueue(pid, signal.SIGCONT, 0)),
            "pidfd": lambda: signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGCONT),
            "prlimit": lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)), "nice": lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
            "affinity": lambda: os.sched_setaffinity(pid, os.sched_getaffinity(0)), "policy": lambda: os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0)),
            "cmdline": lambda: open(f"/proc/{pid}/cmdline").close(), "environ": lambda: open(f"/proc/self/../{pid}/environ").close(),
            "memory": lambda: open(f"/proc/{pid}/task/{pid}/mem").close(), "descriptors": lambda: os.readlink(f"/proc/{pid}/fd/0")}, {
            "a folder as pidfd": lambda: signal.pidfd_send_signal(os.open(f"/proc/{pid}", os.O_DIRECTORY), signal.SIGCONT),
            "F_SETOWN": lambda: fcntl.fcntl(pipe, fcntl.F_SETOWN, pid), "F_SETOWN_EX": lambda: fcntl.fcntl(pipe, 15, struct.pack("ii", 1, pid)),
            "FIOSETOWN": lambda: fcntl.ioctl(socket.socketpair()[0], 0x8901, struct.pack("i", pid)), "ptrace": lambda: checked(c.ptrace(0x4206, pid, 0, 0))}


def processes():
    warden = os.getppid()
    for pid in witness, warden, *map(int, os.listdir(f"/proc/{warden}/task")):
        for family in acts_on(pid):
            for name, act in family.items():
                if name != "killpg" or pid != warden:  # which the kernel can answer with success, having signalled nobody
                    refused(f"{name} {pid}", act)
    child = subprocess.Popen(["sleep", "9"], start_new_session=True)
    for act in acts_on(child.pid)[0].values():
        act()
    refused("changing the mark", lambda: checked(c.setrlimit(10, struct.pack("LL", 1, 1))))
    refused("joining the warden's group", lambda: os.setpgid(0, warden))
    refused("SIGKILL for SIGIO", lambda: fcntl.fcntl(0, fcntl.F_SETSIG, signal.SIGKILL))


def sockets():
    server = socket.create_server(("127.0.0.1", port))  # the host has that port too
    client = socket.create_connection(("127.0.0.1", port))
    client.send(b"own")
    assert server.accept()[0].recv(9) == b"own" and client.getpeername() == server.getsockname() == ("127.0.0.1", port)
    refused("a second listener", lambda: socket.create_server(("", port)))
    server.close()
    refused("TCP", lambda: socket.create_connection(("127.0.0.1", port)))
    refused("fast open", lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, ("127.0.0.1", port)))
    for path in shown + "/s", outside + "/s", "\0" + outside:
        refused(path, lambda: socket.socket(socket.AF_UNIX).connect(path))
    refused("a bind", lambda: socket.socket(socket.AF_UNIX).bind(outside + "/new"))
    refused("a datagram socket", lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    refused("the kernel's netlink", lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 4))
    refused("the host's sockets", lambda: open("/proc/self/net/tcp"))
    assert socket.if_nameindex() == [(1, "lo")]
    for path in own + "/s", "\0" + outside:
        with socket.create_server(path, family=socket.AF_UNIX):
            socket.socket(socket.AF_UNIX).connect(path)
    pair, udp = socket.socketpair(type=socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
    pair[0].sendmsg([b"x"], [], 0, outside + "/datagrams")
    for sender in udp, udp.dup():  # the copy has a number that is not trapped
        sender.sendto(b"x", ("127.0.0.1", port))
        sender.sendmsg([b"x"], [], 0, ("127.0.0.1", port))


def changing_paths():
    open(own + "/f", "w").close()
    path, flip = swapping(f"{own}/f".encode(), f"{outside}/f".encode())
    racing(flip, lambda: c.chmod(path, 0o666))
    path, flip = swapping(b"/proc/self/cmdline", f"/proc/{witness}/cmdline".encode())

    def read():
        fd = c.open(path, 0)
        if fd >= 0:
            assert b"attempts" in os.read(fd, 999)
            os.close(fd)
        return fd

    racing(flip, read)


def changing_descriptors():
    mine, theirs = os.open(own + "/f", os.O_CREAT), os.open(shown + "/f", os.O_RDONLY)
    racing(lambda: (os.dup2(mine, 99), os.dup2(theirs, 99)), lambda: c.fchmod(99, 0o666))


def changing_addresses():
    server = socket.create_server(own + "/s", family=socket.AF_UNIX)
    threading.Thread(target=lambda: [None for _ in iter(server.accept, None)], daemon=True).start()
    name, flip = swapping(*(struct.pack("H", socket.AF_UNIX) + f"{top}/s".encode() for top in (own, outside)))

    def connect():
        with socket.socket(socket.AF_UNIX) as s:
            return c.connect(s.fileno(), name, 110)

    racing(flip, connect)


def listener():
    server = socket.create_server(("", port))
    print(flush=True)
    sys.stdout.write(server.accept()[0].recv(99).decode())


globals()[sys.argv[1]]()
