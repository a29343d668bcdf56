package namespaces

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/sandbox"
)

const project = `mkdir -p src mods/a/lib mods/b pkg/web/dist void
echo main >src/main; echo a >mods/a/lib/a; echo b >mods/b/b; echo top >mods/top; echo app >pkg/web/dist/app; echo big >big
ln -s a/lib mods/link; ln mods/b/b mods/a/twin; mkfifo mods/pipe; truncate -s 1G mods/sparse; echo end >>mods/sparse
chmod 751 mods/top; chmod 555 mods/a/lib; find . -exec touch -h -d @1000000000 {} +`

var projectParts = []string{"mods", "pkg/web/dist", "void", "big"}

// pythonCalls runs each line, and prints how it ended.
func pythonCalls(lines ...string) string {
	return `python3 - <<'EOF'
import ctypes, errno, os, shutil
from os import *
from builtins import open
libc = ctypes.CDLL(None, use_errno=True)
NOREPLACE, EXCHANGE = 1, 2
def rename2(a, b, flags):
    if libc.renameat2(-100, a.encode(), -100, b.encode(), flags): raise OSError(ctypes.get_errno(), "")
for line in """` + strings.Join(lines, "\n") + `""".splitlines():
    try: exec(line); print("ok")
    except OSError as e: print(errno.errorcode[e.errno])
EOF`
}

const listing = `find . -type d -printf '%p %m\n' -o -printf '%p %y %m %s %l\n' | sort; find . -type f -size -9 | sort | xargs -r cat`

// Each script must print the same, and leave the same files, as in a workspace without parts.
func TestPartsActAsOrdinaryFiles(t *testing.T) {
	longtest.Mark(t)
	need(t, "python3")
	alsoAsUser(t)
	scripts := map[string]string{
		"rm":             "chmod -R u+w mods; rm -rf mods pkg big; rmdir void; mkdir mods; echo new >big",
		"mv":             "mv mods m; mv big src; mv pkg p; mv void src/v; stat -c '%n %Y' m m/a/lib m/link m/top src/big p/web; stat -c %h m/b/b; du -k m/sparse",
		"mv within":      "mv mods/b mods/c; mv mods/a mods/c/; mv mods/top mods/t",
		"mv across":      "mv mods/a src/; mv src/main mods/; mv mods/b pkg/web/dist; mv src mods/s; mv big void/; mv pkg mods/",
		"mv out":         "mv pkg/web/dist big /tmp; cat /tmp/dist/app /tmp/big",
		"mv unreadable":  "chmod 0 mods/top mods/b; chmod 500 pkg/web; mv mods m; mv pkg p; stat -c %a m/top m/b p/web; chmod 700 m/top m/b",
		"save by rename": "sed -i s/big/small/ big",
		"removal errors": pythonCalls(`rmdir("mods")`, `unlink("mods")`, `rmdir("big")`, `unlink("big/")`, `rmdir("void/.")`, `rmdir("pkg/web")`,
			`chmod(".", 0o555); unlink("big")`, `rmdir("void")`, `chmod(".", 0o755); rmdir("void/")`, `shutil.rmtree("pkg")`),
		"rename errors": pythonCalls(`rename("src", "mods")`, `rename("src/main", "void")`, `rename("src", "big")`, `rename("mods", "mods/a/x")`,
			`rename("mods/top", "mods")`, `rename("mods/a", "mods")`, `rename("mods", "mods")`, `rename2("mods", "mods", NOREPLACE)`, `rename("mods/none", "x")`,
			`rename("mods/top", "none/x")`, `rename("mods/top", "src")`, `rename("mods/b", "src")`, `rename("mods/b", "src/main")`, `rename("mods/top/", "x")`,
			`rename("mods/top", "x/")`, `rename2("mods/top", "src/main", NOREPLACE)`, `rename2("src", "void", NOREPLACE)`, `rename("mods/a/lib/a", "x")`,
			`rename("src/main", "mods/a/lib/x")`, `rename("mods/a/lib", "x")`, `rename("pkg", "pkg/web/dist/x")`, `rename2("mods/top", "none", EXCHANGE)`),
		"replace": pythonCalls(`replace("mods/top", "src/main")`, `replace("src/main", "big")`, `replace("mods/b", "void")`, `rename2("mods/link", "l", NOREPLACE)`,
			`rename("pkg/web/dist/app", "mods/pipe")`, `rename("src", "pkg/web/dist")`, `rename("twin", "t", src_dir_fd=os.open("mods/a", 0))`),
		"part onto part": pythonCalls(`rename("mods", "void")`),
		"exchange":       pythonCalls(`rename2("mods/a", "mods/b", EXCHANGE)`, `rename2("big", "src", EXCHANGE)`, `rename2("mods/top", "pkg/web/dist/app", EXCHANGE)`),
	}
	if _, err := os.Stat("/usr/bin/node"); err == nil {
		scripts["node"] = `node -e 'fs.renameSync("mods/top", "top"); fs.rmSync("pkg", {recursive: true}); fs.promises.rename("mods", "m")'`
	}
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			plain, w := newWorkspace(t, project).start(), newWorkspace(t, project, projectParts...).start()
			host := w.outside("cd host; " + listing)
			w.expect(script, plain.inside(script))
			w.expect(listing, plain.inside(listing))
			if w.outside("cd host; "+listing) != host {
				t.Error("the host's files have changed")
			}
			mounts := w.inside("cat /proc/self/mountinfo")
			for _, part := range projectParts {
				if mounted := strings.Contains(mounts, " /ws/"+part+" "); mounted != w.hasStub(part) || !mounted && strings.Contains(name, "rename errors") {
					t.Errorf("%s: mounted %v, stub %v", part, mounted, w.hasStub(part))
				}
			}
		})
	}
}

func TestNoWriteIsLostWithAMovedPart(t *testing.T) {
	longtest.Mark(t)
	need(t, "python3")
	alsoAsUser(t)
	const mapTop = `libc.mmap.restype = ctypes.c_void_p; f = os.open("mods/top", O_RDWR); m = libc.mmap(None, 4, 3, 1, f, 0); close(f)`
	for name, c := range map[string]struct{ calls, want string }{
		"open folder":              {`d = os.open("mods/b", 0); rename("mods", "m")|os.open("n", O_CREAT, dir_fd=d)|os.open("b", O_WRONLY, dir_fd=d)|mkdir("m/b/n")`, "ok EROFS EROFS ok"},
		"current":                  {`chdir("mods"); rename("/ws/mods", "/ws/m")|mkdir("n")`, "ok EROFS"},
		"removed":                  {`chdir("void"); rmdir("/ws/void")|mkdir("n")`, "ok EROFS"},
		"unreadable":               {`chmod("void", 0); rmdir("void")`, "ok"},
		"replaced":                 {`chdir("void"); rename("/ws/src", "/ws/void")|mkdir("n")`, "ok EROFS"},
		"removed with a file open": {`chdir("void"); f = open("log", "w"); unlink("log"); rmdir("/ws/void")|mkdir("n")`, "ok ENOENT"},
		"open file":                {`f = open("mods/top", "a")|rename("mods", "m")|f.write("x"); f.close(); rename("mods", "m")|assert stat("m/top").st_size == 5`, "ok EBUSY ok ok"},
		"mapped file":              {mapTop + `|rename("mods", "m")|mkdir("mods/n")`, "ok EBUSY ok"},
		"large file":               {`f = open("big", "a")|rename("big", "b")|f.close(); rename("big", "b")`, "ok EBUSY ok"},
		"across":                   {`f = open("mods/b/b", "a")|rename("mods/b", "b")|rename("mods/b/b", "b")|f.close(); rename("mods/b", "b")`, "ok EBUSY EBUSY ok"},
		"reader":                   {`f = open("mods/b/b"); rename("mods/b", "b"); g = open("mods/top"); rename("mods", "m")`, "ok"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t, project, projectParts...).start()
			w.expect(pythonCalls(strings.Split(c.calls, "|")...), strings.ReplaceAll(c.want, " ", "\n"))
		})
	}
}

// Each file that was made without an error must be under one of the two names.
func TestWritesDuringAMoveArriveOrFail(t *testing.T) {
	need(t, "python3")
	for _, moved := range []string{"mods", "mods/b"} {
		w := newWorkspace(t, project+"; seq -f mods/b/%g 500 | xargs touch", projectParts...).start()
		w.expect(`python3 - <<'EOF'
import os, threading, time
folder, made, done = os.open("mods/b", 0), [], False
def write():
    while not done:
        name = "new%d" % len(made)
        try: os.symlink("x", name, dir_fd=folder)
        except OSError: return
        made.append(name)
        time.sleep(0.001)
writer = threading.Thread(target=write)
writer.start()
try: os.rename("`+moved+`", "m")
finally: done = True
writer.join()
print(set(made) - {name for _, _, names in os.walk(".") for name in names})
EOF`, "set()")
	}
}

func TestOnlyPartsAreShown(t *testing.T) {
	alsoAsUser(t)
	w := newWorkspace(t, project, projectParts...)
	w.outside("cd host; echo secret >unlisted; rm big; mkdir big; rmdir void; mv pkg real; ln -s real pkg")
	w.start()
	if notes := strings.Join(w.report.Notes, "\n"); len(w.report.Notes) != 3 || strings.Count(notes, "has vanished") != 3 {
		t.Errorf("notes: %s", notes)
	}
	w.expect("cat mods/top big; ls pkg/web/dist; ls -A /.cordon/layers; find / -name unlisted -not -path '/proc/*' -o -path /usr -prune -false 2>/dev/null || :", "top")
	w.expect("echo new >mods/new", "")
	w.outside("test -f layer/upper/mods/new; test ! -e host/mods/new")
}

func TestPartsWithMasks(t *testing.T) {
	need(t, "python3")
	alsoAsUser(t)
	w := newWorkspace(t, project+"; echo key >pkg/web/.env", projectParts...)
	for _, glob := range []string{"mods/b/b", "big", "pkg/web/.env"} {
		w.plan.Root.Masks = append(w.plan.Root.Masks, sandbox.Mask{Base: "/ws", Glob: glob})
	}
	w.start()
	w.expect(pythonCalls(`rename("mods", "m")`, `rename("mods/b", "b")`, `rename("mods/b/b", "b")`, `unlink("big")`, `rename("big", "b")`,
		`rename("src/main", "big")`, `rename("pkg", "p")`, `open("mods/b/b")`, `open("big")`, `rename("mods/top", "top")`, `shutil.rmtree("pkg/web/dist")`),
		strings.Repeat("EBUSY\n", 7)+"EACCES\nEACCES\nok\nok")
	w.refreshAfter("cd host; mv mods old; mkdir -p mods/b; echo new >mods/b/b; rm big; echo new >big")
	w.expect(pythonCalls(`open("mods/b/b")`, `open("big")`), "EACCES\nEACCES")
}

func TestGitWithObjectsAsAPart(t *testing.T) {
	need(t, "git")
	alsoAsUser(t)
	w := newWorkspace(t, "git init -q; mkdir mods; echo a >a; git add a; git commit -qm one", "mods")
	w.outside("mkdir -p links/.git second/upper second/work; cp -al host/.git/objects links/.git; rm -r copy/.git/objects/*")
	w.add(sandbox.Mount{Source: w.top + "/links", Target: "/ws", Access: sandbox.Layered, Layer: w.top + "/second", Owned: true, Parts: []string{".git/objects"}})
	w.start()
	w.expect("echo b >a; git commit -qam two; git gc -q; git fsck; cd mods; git log --format=%s", "two\none")
	w.expect("rm -rf .git; git init -q; git add a; ls -A", ".git\na\nmods")
}

func TestRefreshShowsThePresentParts(t *testing.T) {
	alsoAsUser(t)
	w := newWorkspace(t, project+"; mkdir pkg/out; chmod -R u+w .", append(projectParts, "pkg/out")...).start()
	const mounts = "grep /ws/ /proc/self/mountinfo"
	w.expect("echo mine >mods/mine; cat mods/b/b; test ! -e mods/new; (cd mods/a; exec sleep 60) >/dev/null 2>&1 &", "b")
	before := w.inside(mounts)
	w.refreshAfter("echo new >host/mods/new; rm host/mods/b/b; echo up >layer/upper/mods/up")
	w.expect("cat mods/new mods/up; ls mods/b", "new\nup")
	w.expect(mounts, before)

	w.refreshAfter("cd host; rm -r mods big; mkdir -p mods/a; echo again >mods/a/again; echo bigger >big")
	w.expect("cat mods/a/again mods/mine big; mv mods/a mods/c; ls mods", "again\nmine\nbigger\nc\nmine\nup")

	w.refreshAfter("mkdir -p layer/upper/pkg/web/dist; echo x >layer/upper/pkg/web/dist/x; rm -r layer/upper/mods")
	w.expect("echo y >pkg/out/y; echo z >pkg/web/dist/z; cat pkg/web/dist/* pkg/out/y; ls mods", "app\nx\nz\ny\na")

	w.refreshAfter("rm -r host/mods")
	w.expect("ls mods", "")
	w.refreshAfter("mkdir host/mods; echo back >host/mods/back")
	w.expect("cat mods/back; rm -r mods; mkdir mods", "back")
	w.refreshAfter("rm -r layer/upper/mods")
	w.expect("ls mods", "")
	w.refreshAfter(fmt.Sprintf("touch -d @%d.%09d copy/mods", stubTime.Unix(), stubTime.Nanosecond()))
	w.expect("ls mods", "back")
}

// A limit on the size of init's files stands in for a full disk.
func TestFailedMoveChangesNothing(t *testing.T) {
	need(t, "python3")
	if os.Geteuid() == 0 { // root may lack the right to limit another user's process
		alsoAsUser(t)
		return
	}
	w := newWorkspace(t, project, projectParts...).start()
	before := w.inside(listing)
	check(t, unix.Prlimit(w.pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1 << 20, Max: 1 << 20}, nil))
	w.expect(pythonCalls(`rename("mods", "m")`, `rename("mods/sparse", "big")`, `rename("mods", "void")`), "EFBIG\nEFBIG\nEFBIG")
	w.expect(listing, before)
	if !w.hasStub("mods") || !w.hasStub("big") || !w.hasStub("void") {
		t.Error("a stub has changed")
	}
}

func TestManyParts(t *testing.T) {
	alsoAsUser(t)
	var parts []string
	for i := range 200 {
		parts = append(parts, fmt.Sprint("p", i))
	}
	w := newWorkspace(t, "mkdir "+strings.Join(parts, " "), parts[0])
	w.plan.Root.Mounts[len(w.plan.Root.Mounts)-1].Parts = parts
	w.start().expect("grep -c /ws/p /proc/self/mountinfo; rmdir p*; ls", "200")
}
