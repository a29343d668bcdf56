package fstree

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	blockSize = 64 << 10
	// PlainLimit is the largest file whose digest is the SHA-256 of its bytes.
	// Beyond it only blocks that are not all zero are hashed, with their
	// offsets, so that a terabyte of holes costs nothing.
	PlainLimit = 16 << 20
)

var (
	zeros  [blockSize]byte
	blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}
)

// Digest returns a digest of the first size bytes of src. If dst is not nil it
// receives those same bytes, with holes where they are zero.
func Digest(dst, src *os.File, size int64) ([sha256.Size]byte, error) {
	sum := sha256.New()
	sparse := size > PlainLimit
	var written int64
	err := eachBlock(src, size, sparse, func(offset int64, block []byte) error {
		hole := bytes.Equal(block, zeros[:len(block)])
		if sparse && hole {
			return nil
		}
		if sparse {
			sum.Write(binary.BigEndian.AppendUint64(nil, uint64(offset)))
		}
		sum.Write(block)
		if dst == nil || hole {
			return nil
		}
		written = offset + int64(len(block))
		_, err := dst.WriteAt(block, offset)
		return err
	})
	if err == nil && dst != nil && written < size {
		err = dst.Truncate(size)
	}
	if sparse {
		sum.Write(binary.BigEndian.AppendUint64(nil, uint64(size)))
		// SHA-512/256 of the sum, so that no small file can be made to have a large one's digest.
		return sha512.Sum512_256(sum.Sum(nil)), err
	}
	return [sha256.Size]byte(sum.Sum(nil)), err
}

// EachDataBlock calls f with each block of 64 KiB that is not all zero, in order.
func EachDataBlock(src *os.File, size int64, f func(offset int64, block []byte)) error {
	return eachBlock(src, size, true, func(offset int64, block []byte) error {
		if !bytes.Equal(block, zeros[:len(block)]) {
			f(offset, block)
		}
		return nil
	})
}

// WriteSparse writes data to an empty file, with holes where whole blocks are zero.
func WriteSparse(dst *os.File, data []byte) error {
	if len(data) <= blockSize {
		_, err := dst.Write(data)
		return err
	}
	for offset := 0; offset < len(data); offset += blockSize {
		block := data[offset:min(offset+blockSize, len(data))]
		if bytes.Equal(block, zeros[:len(block)]) {
			continue
		}
		if _, err := dst.WriteAt(block, int64(offset)); err != nil {
			return err
		}
	}
	return dst.Truncate(int64(len(data)))
}

// Reflink makes dst share src's blocks, and reports whether the filesystem could.
func Reflink(dst, src *os.File) bool { return unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) == nil }

// Clone copies src to dst by reflink where the filesystem can, and keeps holes.
func Clone(dst, src *os.File, size int64) error {
	if size == 0 || Reflink(dst, src) {
		return nil
	}
	err := eachBlock(src, size, size > blockSize, func(offset int64, block []byte) error {
		_, err := dst.WriteAt(block, offset)
		return err
	})
	if err == nil && size > blockSize {
		err = dst.Truncate(size)
	}
	return err
}

// eachBlock stops early, without an error, if the file has shrunk.
func eachBlock(src *os.File, size int64, skipHoles bool, f func(offset int64, block []byte) error) error {
	buf := blocks.Get().(*[blockSize]byte)
	defer blocks.Put(buf)
	for offset := int64(0); offset < size; offset += blockSize {
		if skipHoles {
			data, err := unix.Seek(int(src.Fd()), offset, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) || data >= size {
				return nil
			}
			offset = max(offset, data-data%blockSize)
		}
		n, err := src.ReadAt(buf[:min(blockSize, size-offset)], offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if err := f(offset, buf[:n]); err != nil || n < blockSize {
			return err
		}
	}
	return nil
}

// Data reads the first size bytes of src, with each long hole cut to one zero.
func Data(src *os.File, size int64) io.Reader { return &dataReader{src: src, size: size} }

type dataReader struct {
	src          *os.File
	offset, size int64
}

func (d *dataReader) Read(p []byte) (int, error) {
	if d.offset >= d.size {
		return 0, io.EOF
	}
	if d.size > PlainLimit && len(p) > 0 {
		data, err := unix.Seek(int(d.src.Fd()), d.offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return 0, io.EOF
		} else if data > d.offset {
			d.offset, p[0] = data, 0
			return 1, nil
		}
	}
	n, err := d.src.ReadAt(p[:min(int64(len(p)), d.size-d.offset)], d.offset)
	d.offset += int64(n)
	return n, err
}

// CopyFile copies a regular file to a path where nothing is, and gives it the mode.
func CopyFile(dst *Root, to string, src *Root, from string, mode uint32) error {
	in, err := src.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return err
	}
	out, err := dst.Create(to)
	if err != nil {
		return err
	}
	return errors.Join(Clone(out, in, info.Size()), unix.Fchmod(int(out.Fd()), mode), out.Close())
}
