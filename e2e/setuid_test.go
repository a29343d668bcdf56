//go:build linux

package e2e

import "testing"

// setIDWays asks for the bits in each way, and checks that the call works without them.
const setIDWays = `import ctypes, errno, os, platform, stat, struct
libc = ctypes.CDLL(None, use_errno=True)
def new(name):
    open(name, "w").close()
    return name
def call(number, *args):
    return 0 if libc.syscall(number, *args) >= 0 else ctypes.get_errno()
os.umask(0o027)
here, made = os.open(".", os.O_RDONLY), os.O_CREAT | os.O_WRONLY

os.chmod(new("chmod"), 0o4750)
os.chmod(new("chmod-at"), 0o2750, dir_fd=here)
os.fchmod(os.open(new("chmod-fd"), os.O_RDONLY), 0o6750)
os.chmod(new("chmod-nofollow"), 0o6750, follow_symlinks=False)
os.chmod("/proc/self/fd/%d" % os.open(new("chmod-proc"), os.O_PATH), 0o6750)
os.symlink(new("chmod-link"), "link"); os.chmod("link", 0o6750); os.unlink("link")
if call(452, here, new("chmod-2").encode(), 0o6750, 0) == errno.ENOSYS: os.chmod("chmod-2", 0o750)
os.mknod("mknod", stat.S_IFREG | 0o6777)
fd = os.open("open", made, 0o6777)
assert os.write(fd, b"one") == 3 and not os.get_inheritable(fd)
os.write(os.open("open", made | os.O_APPEND, 0o6777), b"two")
assert open("open").read() == "onetwo"
os.link("/proc/self/fd/%d" % os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o6777), "unnamed", dst_dir_fd=here)
assert libc.creat(b"creat", 0o6777) >= 0
if platform.machine() == "x86_64":
    assert call(2, b"old-open", made, 0o6777) == call(133, b"old-mknod", stat.S_IFREG | 0o6777, 0) == 0
for name in os.listdir("."):
    assert os.stat(name).st_mode == stat.S_IFREG | 0o750, (name, oct(os.stat(name).st_mode))

def refused(code, function, *args):
    try: function(*args)
    except OSError as e: assert e.errno == code, e
    else: assert False, args
assert call(437, here, b"openat2", struct.pack("QQQ", made, 0o6777, 0), ctypes.c_size_t(24)) == errno.ENOSYS
refused(errno.EEXIST, os.open, "open", made | os.O_EXCL, 0o4755)
refused(errno.ENOENT, os.chmod, "missing", 0o4755)
refused(errno.EROFS, os.chmod, "/usr/bin", 0o2755)
refused(errno.EPERM, os.open, "/proc/self/comm", made, 0o4755)
refused(errno.EPERM, os.setxattr, "open", "security.capability", struct.pack("5I", 0x2000001, 1 << 7, 0, 0, 0))
`

// setIDWork is ordinary work that sets those bits.
const setIDWork = `
mkdir shared; chmod 2775 shared; chmod g-w shared; test -g shared
cp -a "$1/tree" copied; test -g copied; test -x copied/tool
tar -xpf "$1/tree.tar"; test -g tree; test -x tree/tool
git init -q --shared repo; cd repo; echo a >a; git add a; git commit -qm a; test -g .git/objects`

func TestNoSetuidFileReachesTheHost(t *testing.T) {
	eachUser(t, func(u *user) {
		u.need("python3", "git", "tar")
		direct := u.top + "/direct"
		for _, dir := range []string{direct, u.ws} {
			u.write(dir+"/given/ways.py", setIDWays)
			u.write(dir+"/given/work.sh", setIDWork)
			u.ok("cd " + dir + "/given; mkdir tree; echo x >tree/tool; chmod 6755 tree/tool; chmod 2755 tree; tar -cf tree.tar tree")
		}
		const script = "mkdir made; cd made; python3 ../given/ways.py; sh -e ../given/work.sh ../given"
		u.run(script, "--live").exits(0)
		u.contract("files: {write: [%s]}", direct)
		u.run("cd " + direct + "; " + script).exits(0)
		u.sh("find made " + direct + "/made ! -type d -perm /6000").exits(0).prints("")
	})
}
