package fstree

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	blockSize = 64 << 10
	// plainLimit is the largest file whose digest is the SHA-256 of its bytes.
	// Beyond it only blocks that are not all zero are hashed, with their
	// offsets, so that a terabyte of holes costs nothing.
	plainLimit = 16 << 20
)

var (
	zeros  [blockSize]byte
	blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}
)

// Digest returns a digest of the first size bytes of src. If dst is not nil it
// receives those same bytes, with holes where they are zero.
func Digest(dst, src *os.File, size int64) (string, error) {
	sum := sha256.New()
	sparse := size > plainLimit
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
		return "blocks:" + hex.EncodeToString(sum.Sum(nil)), err
	}
	return hex.EncodeToString(sum.Sum(nil)), err
}

// Clone copies src to dst by reflink where the filesystem can, and keeps holes.
func Clone(dst, src *os.File, size int64) error {
	if size == 0 || unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) == nil {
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
	if d.size > plainLimit && len(p) > 0 {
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
