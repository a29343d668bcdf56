package stage

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// follow makes a path in which the run has no unapplied change the same as the host's.
func (y *syncer) follow(at place, host, staged node, detached bool, depth int) error {
	into, e, made := y.into[at.Tree], y.entries[at], y.baselines[at.Tree]
	was, copied := made[at.Rel]
	inGit := at.Tree > 0 || slices.ContainsFunc(strings.Split(at.Rel, "/"), isDotGit)
	whiteout := made == nil && staged.Type == typeSpecial && staged.Mode&unix.S_IFMT == unix.S_IFCHR
	switch {
	case host.Type == typeSpecial, staged.Type == typeSpecial && !whiteout, inGit && strings.HasSuffix(at.Rel, ".lock"):
		return nil
	case !host.exists() && (whiteout || e == nil && !copied): // such as git's scratch files, which are in no manifest
		return nil
	case copied && e == nil && host.Ctime == was.HostCtime:
		return nil
	}
	if host.Type == typeFile && staged.Type == typeFile && host.Size == staged.Size {
		if err := errors.Join(host.hash(y.hosts[at.Tree], at.Rel), staged.hash(into, at.Rel)); err != nil {
			return err
		}
	}
	var err error
	switch {
	case host.same(staged):
		return y.noteCopy(at, host)
	case host.isDir() && staged.isDir():
		err = into.Chmod(at.Rel, host.perm())
	case staged.isDir():
		if left, err := names(into, at.Rel); err != nil || slices.ContainsFunc(left, func(name string) bool { return y.entries[at.join(name)] != nil }) {
			return err // the run has work in it
		}
		fallthrough
	case !host.exists() || host.Type != typeFile || staged.Type != typeFile || inGit && !detached:
		if err = into.RemoveAll(at.Rel); err != nil || !host.exists() || !detached && (inGit || whiteout) { // the host's shows through
			if e != nil && e.Done != nil && !inGit && !staged.isDir() {
				y.Final = append(y.Final, y.stage.display(at))
			}
			delete(y.entries, at)
			delete(made, at.Rel)
			return err
		}
		fallthrough
	default:
		if err = y.copyIn(at, host, depth); err == nil && inGit { // git trusts the cached times of files that are older than the index
			err = into.SetMtime(at.Rel, host.Mtime)
		}
	}
	if delete(y.entries, at); err != nil || made != nil && e == nil || inGit || host.isDir() {
		return errors.Join(err, y.noteCopy(at, host))
	}
	// In an upper layer, only an entry tells the user's next edit from a change of the run's.
	if err := errors.Join(host.hash(y.hosts[at.Tree], at.Rel), y.noteCopy(at, host)); err != nil {
		return err
	} else if e == nil {
		e = &entry{At: at}
	}
	e.New, y.entries[at] = host, e
	return y.rebase(e, host, e.Done != nil)
}

// noteCopy records, for a copy, that a path is as the host has it.
func (y *syncer) noteCopy(at place, host node) error {
	made := y.baselines[at.Tree]
	if made == nil {
		return nil
	}
	now, err := statNode(y.into[at.Tree], at.Rel)
	made[at.Rel] = copied{now, host.Ctime}
	return err
}

func (y *syncer) copyIn(at place, host node, depth int) (err error) {
	into := y.into[at.Tree]
	switch host.Type {
	case typeDir:
		if err = errors.Join(into.Mkdir(at.Rel), y.giveAway(at)); err == nil {
			err = errors.Join(y.folder(at, true, depth+1), into.Chmod(at.Rel, host.perm()))
		}
		return err
	case typeLink:
		return errors.Join(into.Symlink(host.Target, at.Rel), y.giveAway(at))
	}
	in, err := y.hosts[at.Tree].Open(at.Rel)
	if err != nil {
		return err
	}
	defer in.Close()
	// It is given the present time, so that a build inside takes it for new.
	return y.overwrite(at, host.perm(), func(out *os.File) (int64, error) { return io.Copy(out, in) })
}

// overwrite keeps a file's inode where it can, so that a process that has it open loses no later write.
func (y *syncer) overwrite(at place, mode uint32, write func(*os.File) (int64, error)) error {
	into := y.into[at.Tree]
	var out *os.File
	if n, _ := statNode(into, at.Rel); n.Type == typeFile && !n.Linked {
		_ = into.Do("open", at.Rel, func(dir int, name string) error { // if it is read-only or being executed, it is replaced
			fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
			if err == nil {
				out = os.NewFile(uintptr(fd), at.Rel)
			}
			return err
		})
	}
	if out == nil {
		err := into.RemoveAll(at.Rel)
		if err == nil {
			out, err = into.Create(at.Rel)
		}
		if err != nil {
			return err
		}
	}
	size, err := write(out)
	if err == nil {
		err = out.Truncate(size)
	}
	return errors.Join(err, y.giveAway(at), unix.Fchmod(int(out.Fd()), mode), out.Close())
}

// giveAway hands what root has made to the owner of the staged tree, as whom the workload runs.
func (y *syncer) giveAway(at place) error {
	into := y.into[at.Tree]
	if os.Geteuid() != 0 {
		return nil
	}
	top, err := into.Lstat("")
	if err != nil {
		return err
	}
	return into.Do("change owner of", at.Rel, func(dir int, name string) error {
		return unix.Fchownat(dir, name, int(top.Uid), int(top.Gid), unix.AT_SYMLINK_NOFOLLOW)
	})
}
