package ops

import (
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// metadataPrefix begins the extended attributes that hold a file's metadata. E2B uses the same.
const metadataPrefix = "user.e2b."

// A describer makes entries for one call.
type describer struct {
	places        places
	users, groups map[uint32]string
}

func (s *Server) describer() *describer {
	return &describer{s.places, map[uint32]string{}, map[uint32]string{}}
}

func (s *Server) sendEntry(c *call, name string) error {
	entry, err := s.describer().entry(name)
	if err != nil {
		return err
	}
	return c.send(Event{Entry: entry})
}

func (d *describer) entry(name string) (*Entry, error) {
	info, err := os.Lstat(name)
	if causeOf(err) == Invalid && len(name) < unix.PathMax && !strings.ContainsRune(name, 0) { // as below a file
		return nil, Fail(NotFound, "%s", err)
	} else if err != nil {
		return nil, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	e := &Entry{
		Path: d.places.usual(name), Mode: info.Mode(), Size: info.Size(), Modified: info.ModTime().UTC(), Metadata: readMetadata(name),
		Owner: nameOf(stat.Uid, "/etc/passwd", d.users), Group: nameOf(stat.Gid, "/etc/group", d.groups),
	}
	if year := e.Modified.Year(); year < 1 || year > 9999 { // which JSON cannot hold
		e.Modified = e.Modified.AddDate(min(max(year, 1), 9999)-year, 0, 0)
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		e.Target = d.places.usual(path.Clean(followLinks(name)))
		if target, err := os.Stat(name); err == nil {
			e.Mode = target.Mode()
		}
	}
	return e, nil
}

// followLinks returns what a path leads to, which need not exist.
func followLinks(name string) string {
	for range 40 {
		target, err := os.Readlink(name)
		if err != nil {
			break
		}
		if !path.IsAbs(target) {
			target = parent(name) + target
		}
		name = target
	}
	return name
}

// parent ends in a slash. Unlike path.Dir it leaves ".." to the kernel, as a link may come before it.
func parent(name string) string { return name[:strings.LastIndexByte(name, '/')+1] }

func nameOf(id uint32, table string, known map[uint32]string) string {
	if known[id] == "" {
		number := strconv.FormatUint(uint64(id), 10)
		known[id] = number
		text, _ := os.ReadFile(table)
		for line := range strings.Lines(string(text)) {
			if fields := strings.SplitN(line, ":", 4); len(fields) == 4 && fields[2] == number {
				known[id] = fields[0]
				break
			}
		}
	}
	return known[id]
}

func readMetadata(name string) map[string]string {
	size, err := unix.Listxattr(name, nil)
	if err != nil || size == 0 {
		return nil
	}
	keys := make([]byte, size)
	if size, err = unix.Listxattr(name, keys); err != nil {
		return nil
	}
	metadata, room := map[string]string{}, MaxMetadata
	for attribute := range strings.SplitSeq(string(keys[:size]), "\x00") {
		if key, ok := strings.CutPrefix(attribute, metadataPrefix); ok && len(key) <= room {
			value := make([]byte, room-len(key)+1)
			if n, err := unix.Getxattr(name, attribute, value); err == nil {
				metadata[key], room = string(value[:n]), room-len(key)-n
			}
		}
	}
	return metadata
}

func writeMetadata(file *os.File, metadata map[string]string) error {
	size := 0
	for key, value := range metadata {
		size += len(key) + len(value)
		if size > MaxMetadata {
			return Fail(Invalid, "the metadata is over the limit of %d KiB", MaxMetadata>>10)
		} else if err := unix.Fsetxattr(int(file.Fd()), metadataPrefix+key, []byte(value), 0); err != nil {
			return Fail(Invalid, "the metadata %.64q cannot be kept on this file system: %s", key, err)
		}
	}
	return nil
}
