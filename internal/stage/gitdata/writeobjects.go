package gitdata

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
)

const maxLooseObjects = 100 // git's default transfer.unpackLimit

// WriteObjects writes ids as files of an objects directory: loose if there are
// at most 100, and otherwise as one pack and then its index. It calls save with
// each file's name and content, and may keep a temporary file in the folder tmp
// meanwhile. Every object is checked against its id as it is written.
func (s *Store) WriteObjects(ids []string, tmp string, save func(name string, content io.Reader, size int64) error) error {
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	if len(ids) > maxLooseObjects {
		return s.savePack(ids, tmp, save)
	}
	z, _ := zlib.NewWriterLevel(nil, zlib.BestSpeed) // git's level for loose objects
	for _, id := range ids {
		err := s.saveLoose(id, z, tmp, save)
		if err != nil {
			return err
		}
	}
	return nil
}

type saveFunc = func(name string, content io.Reader, size int64) error

func (s *Store) saveLoose(id string, z *zlib.Writer, tmp string, save saveFunc) error {
	o, err := s.verify(id)
	if err != nil {
		return err
	}
	name := id[:2] + "/" + id[2:]
	write := func(w io.Writer) error {
		z.Reset(w)
		fmt.Fprintf(z, "%s %d\x00", o.kind, o.size) // Close reports a failure
		return errors.Join(s.copyObject(z, id, o), z.Close())
	}
	if o.streamed() {
		return spool(tmp, write, func(content io.Reader, size int64) error { return save(name, content, size) })
	}
	var content bytes.Buffer
	err = write(&content)
	if err != nil {
		return err
	}
	return save(name, &content, int64(content.Len()))
}

func (s *Store) savePack(ids []string, tmp string, save saveFunc) error {
	p := s.newPackWriter(ids)
	name := func(suffix string) string { return "pack/pack-" + hex.EncodeToString(p.checksum) + suffix }
	err := spool(tmp, p.write, func(content io.Reader, size int64) error { return save(name(".pack"), content, size) })
	if err != nil {
		return err
	}
	index := p.index()
	return save(name(".idx"), bytes.NewReader(index), int64(len(index)))
}

// spool gives read what write wrote, by way of a temporary file in the folder tmp.
func spool(tmp string, write func(io.Writer) error, read func(content io.Reader, size int64) error) error {
	file, err := os.CreateTemp(tmp, "objects-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	out := bufio.NewWriterSize(file, 64<<10)
	err = errors.Join(write(out), out.Flush())
	if err != nil {
		return err
	}
	size, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	return read(io.NewSectionReader(file, 0, size), size)
}

// WriteBundle writes a bundle from which a repository that has the known
// commits can fetch refs, which map names to ids.
func (s *Store) WriteBundle(w io.Writer, refs map[string]string, known []string) error {
	if len(refs) == 0 {
		return errors.New("a bundle needs a ref")
	}
	names := slices.Sorted(maps.Keys(refs))
	var tips []string
	for _, name := range names {
		if name != "HEAD" && !IsRefName(name) {
			return fmt.Errorf("%.200q is not a valid ref name", name)
		}
		tips = append(tips, refs[name])
	}
	known, err := s.peelKnown(known) // only a commit can be a prerequisite
	if err != nil {
		return err
	}
	c, err := s.closure(tips, nil, known)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(w, 64<<10)
	if s.format == SHA256 {
		fmt.Fprint(out, "# v3 git bundle\n@object-format=sha256\n")
	} else {
		fmt.Fprint(out, "# v2 git bundle\n")
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(c.relied))) {
		fmt.Fprintf(out, "-%s \n", id)
	}
	for _, name := range names {
		fmt.Fprintf(out, "%s %s\n", refs[name], name)
	}
	fmt.Fprintln(out)
	return errors.Join(s.newPackWriter(c.needed).write(out), out.Flush())
}
