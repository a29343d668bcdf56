package images

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// In the state folder, images/ has pins/, and for each image these names after its hash.
const (
	useSuffix     = ".use"     // locked, shared, by all who use it; its time is that of the last use
	pullSuffix    = ".pull"    // locked by whoever unpacks it
	partialSuffix = ".partial" // the folder while it is made or removed

	rootName = "root" // in the folder: the files
	envName  = "env"  // and the variables, as JSON
)

// An Image is unpacked, and stays so until Close.
type Image struct {
	Digest string
	Root   string // the folder with its files, which nothing may write
	use    *os.File
}

// Close lets gc have the image. It may be nil.
func (i *Image) Close() {
	if i != nil {
		fstree.Unlock(i.use)
	}
}

func cacheDir(s *statedir.Dir) string { return filepath.Join(s.Home, "images") }

func imageDir(s *statedir.Dir, digest string) string {
	return filepath.Join(cacheDir(s), strings.TrimPrefix(digest, "sha256:"))
}

// Look returns the folder and the variables of an image, or "" if it is not unpacked. It fetches nothing.
func Look(s *statedir.Dir, want contract.Image) (root string, env []string) {
	digest := Pinned(s, want)
	if digest == "" {
		return "", nil
	}
	dir := imageDir(s, digest)
	if text, err := os.ReadFile(filepath.Join(dir, envName)); err != nil || json.Unmarshal(text, &env) != nil {
		return "", nil
	}
	return filepath.Join(dir, rootName), env
}

// Open returns the image that a name is pinned to, and fetches it only if it is not unpacked. A name with no pin gets one.
func Open(s *statedir.Dir, want contract.Image, access Access) (*Image, error) {
	digest := Pinned(s, want)
	if digest == "" {
		return Refresh(s, want, access)
	}
	image, err := open(s, want, digest, func() (source, error) { return openSource(want, access) })
	return image, describe(want.String()+", pinned to "+digest, err, "if that image is gone or has changed, pin the present one with: "+TrustCommand(want))
}

// Refresh pins a name to the image that it stands for now, and returns that.
func Refresh(s *statedir.Dir, want contract.Image, access Access) (image *Image, err error) {
	defer func() { err = describe(want.String(), err, "") }()
	_, digest, _ := strings.Cut(want.Name, "@")
	connect := func() (source, error) { return openSource(want, access) }
	if want.Form != "" || digest == "" {
		from, err := connect()
		if err != nil {
			return nil, err
		} else if digest, err = from.resolve(); err != nil {
			return nil, err
		}
		connect = func() (source, error) { return from, nil }
	}
	if image, err = open(s, want, digest, connect); err != nil {
		return nil, err
	} else if err := savePin(s, want, digest); err != nil {
		image.Close()
		return nil, err
	}
	return image, nil
}

func describe(name string, err error, hint string) error {
	if err == nil {
		return nil
	} else if isDenied(err) {
		hint = "check the name; for a private image, sign in with docker login or podman login"
	}
	return &statedir.StateError{Msg: fmt.Sprintf("the image %s: %.1000s", name, strings.Join(strings.Fields(err.Error()), " ")), Hint: hint}
}

func open(s *statedir.Dir, want contract.Image, digest string, connect func() (source, error)) (*Image, error) {
	if !contract.IsDigest(digest) {
		return nil, fmt.Errorf("%.80q is not a SHA-256 digest", digest)
	}
	dir := imageDir(s, digest)
	use, err := awaitLock(dir+useSuffix, unix.LOCK_SH, nil)
	if err != nil {
		return nil, err
	}
	image := &Image{Digest: digest, Root: filepath.Join(dir, rootName), use: use}
	_ = unix.Futimes(int(use.Fd()), nil)
	if !hostfs.IsDir(dir) {
		if err := pullOnce(s, want.String(), digest, connect); err != nil {
			image.Close()
			return nil, err
		}
	}
	return image, nil
}

// pullOnce gives the image's folder its name only when it is whole and on disk.
func pullOnce(s *statedir.Dir, name, digest string, connect func() (source, error)) error {
	dir := imageDir(s, digest)
	turn, err := awaitLock(dir+pullSuffix, unix.LOCK_EX, func() { s.Notify("waiting for another process to unpack " + name) })
	if err != nil {
		return err
	}
	defer fstree.Unlock(turn)
	if hostfs.IsDir(dir) {
		return nil
	}
	partial := dir + partialSuffix
	if err := fstree.RemoveTree(partial); err != nil { // what a killed pull left
		return err
	}
	defer func() { _ = fstree.RemoveTree(partial) }() // gc takes what stays
	from, err := connect()
	if err != nil {
		return err
	}
	found, err := from.load(digest)
	if err != nil {
		return err
	}
	s.Notify(fmt.Sprintf("pulling %s (%d MB)", name, (found.size()+1e6-1)/1e6))
	bounds := stated
	free := s.FreeSpace()
	bounds.room = free - min(free/4, 10<<30) // the reserve that a run must leave
	if err := found.unpack(partial, bounds, s.Progress); err != nil {
		return err
	}
	return statedir.RenameDurably(partial, dir)
}

// awaitLock calls waiting, if that is not nil, when it cannot have the lock at once.
func awaitLock(path string, how int, waiting func()) (*os.File, error) {
	for {
		file, err := statedir.LockFile(path, how)
		if !errors.Is(err, statedir.ErrLocked) {
			return file, err
		} else if waiting != nil {
			waiting()
			waiting = nil
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// Access is what a pull needs of the contract and the host.
type Access struct {
	Network *contract.Network // for its proxy, its certificates and its pinned names
	// ProxyAuthorization returns that header for the contract's proxy, or "".
	ProxyAuthorization func(context.Context) (string, error)
	// FindProgram returns the path of a credential helper, unless a run could have written it.
	FindProgram func(name string) (string, error)
}

// Collect removes the images that no run is using, and returns their digests. Unless all is set, it keeps those that a
// contract file pins, and those that are pinned otherwise and were used within age.
func Collect(s *statedir.Dir, age time.Duration, all bool) (removed []string, err error) {
	removed = []string{}
	byFile, otherwise := livePins(s)
	entries, _ := os.ReadDir(cacheDir(s))
	for _, entry := range entries {
		hash, isLock := strings.CutSuffix(entry.Name(), useSuffix)
		info, statErr := entry.Info()
		if !isLock || statErr != nil {
			continue
		}
		digest := "sha256:" + hash
		gone, failure := collect(imageDir(s, digest), func() bool {
			return !all && (byFile[digest] || otherwise[digest] && time.Since(info.ModTime()) < age)
		})
		if gone {
			removed = append(removed, digest)
		}
		err = errors.Join(err, failure)
	}
	return removed, err
}

func collect(dir string, wanted func() bool) (gone bool, err error) {
	unused, err := statedir.LockFile(dir+useSuffix, unix.LOCK_EX)
	if errors.Is(err, statedir.ErrLocked) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer fstree.Unlock(unused)
	partial := dir + partialSuffix
	if err := fstree.RemoveTree(partial); err != nil {
		return false, err
	}
	if hostfs.IsDir(dir) {
		if wanted() {
			return false, nil
		} else if err := statedir.RenameDurably(dir, partial); err != nil { // so that half of it is never taken for the whole
			return false, err
		}
		gone = true
	}
	if err := cmp.Or(fstree.RemoveTree(partial), fstree.RemoveTree(dir+pullSuffix)); err != nil {
		return gone, err
	}
	return gone, os.Remove(dir + useSuffix)
}
