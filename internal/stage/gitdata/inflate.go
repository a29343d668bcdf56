package gitdata

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// An inflater reads one zlib stream at a time. It reuses its decompressor, which is costly to make.
type inflater struct {
	source io.LimitedReader
	buffer *bufio.Reader
	zlib   io.ReadCloser
}

// firstInput lets the decompressor fill its 32 KiB window, which it does before it yields even a header.
const firstInput = 2 * 32 << 10

// start begins the stream at an offset in a file.
func (z *inflater) start(file Blob, offset int64) (err error) {
	z.source = io.LimitedReader{R: io.NewSectionReader(file, offset, file.Size()-offset), N: firstInput}
	if z.buffer == nil {
		z.buffer = bufio.NewReader(nil)
	}
	z.buffer.Reset(&z.source)
	if used, ok := z.zlib.(zlib.Resetter); ok {
		err = used.Reset(z.buffer, nil)
	} else {
		z.zlib, err = zlib.NewReader(z.buffer)
	}
	return damaged(err)
}

// expect allows enough input for size bytes. Without a limit, a stream of empty blocks would cost time but no budget.
func (z *inflater) expect(size int64) { z.source.N += 2 * min(size, 1<<60) }

func (z *inflater) Read(p []byte) (int, error) {
	n, err := z.zlib.Read(p)
	if err == io.EOF {
		return n, err
	}
	return n, damaged(err)
}

func damaged(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrCorrupt, err)
}

// openLoose reads a loose object's header: its kind, a space, its size and a NUL.
func (s *Store) openLoose(file Blob) (object, io.Reader, error) {
	err := s.inflater.start(file, 0)
	if err != nil {
		return object{}, nil, err
	}
	content := bufio.NewReaderSize(&s.inflater, 32)
	header, err := content.ReadSlice(0)
	if err != nil {
		return object{}, nil, ErrCorrupt
	}
	kind, digits, _ := strings.Cut(string(header[:len(header)-1]), " ")
	size, _ := strconv.ParseInt(digits, 10, 64)
	if !isKind(kind) || size < 0 || strconv.FormatInt(size, 10) != digits {
		return object{}, nil, ErrCorrupt
	}
	s.inflater.expect(size)
	return object{kind: kind, size: size}, content, nil
}

func isKind(kind string) bool { return kind != "" && slices.Contains(packKinds[:], kind) }

// take reads a stream that must hold exactly size bytes.
func (s *Store) take(r io.Reader, size, limit int64) ([]byte, error) {
	if size > limit {
		return nil, errTooLarge
	}
	if size > maxObjectSize { // do not allocate much on a header's word alone
		var data bytes.Buffer
		err := s.copyExactly(&data, r, size)
		return data.Bytes(), err
	}
	err := s.charge(size)
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err = io.ReadFull(r, data)
	if err != nil {
		return nil, ErrCorrupt
	}
	return data, ExpectEnd(r)
}

// stream copies an object's content to w, and then checks it against its id.
func (s *Store) stream(w io.Writer, id string, o object, content io.Reader) error {
	sum := s.format.NewHash(o.kind, o.size)
	err := s.copyExactly(io.MultiWriter(sum, w), content, o.size)
	if err == nil && hex.EncodeToString(sum.Sum(nil)) != id {
		return ErrCorrupt
	}
	return err
}

func (s *Store) copyExactly(w io.Writer, r io.Reader, size int64) error {
	n, err := io.Copy(w, charged{io.LimitReader(r, size), s})
	if err != nil {
		return err
	}
	if n < size {
		return ErrCorrupt
	}
	return ExpectEnd(r)
}

func ExpectEnd(r io.Reader) error {
	var extra [1]byte
	_, err := io.ReadFull(r, extra[:])
	if err != io.EOF {
		return ErrCorrupt
	}
	return nil
}

// charged stops a reader when the budget is spent.
type charged struct {
	io.Reader
	store *Store
}

func (c charged) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	spent := c.store.charge(int64(n))
	if spent != nil {
		return n, spent
	}
	return n, err
}
