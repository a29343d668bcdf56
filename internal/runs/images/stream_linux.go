package images

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/runs/statedir"
)

const (
	gzipMagic = "\x1f\x8b"
	zstdMagic = "\x28\xb5\x2f\xfd"
	maxWindow = 128 << 20 // of zstd, which is memory
)

func isCompressed(start []byte) bool {
	return bytes.HasPrefix(start, []byte(gzipMagic)) || bytes.HasPrefix(start, []byte(zstdMagic))
}

// decompress goes by the first bytes, since an archive states no type. Closing the result leaves from open.
func decompress(from io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(from, 256<<10)
	start, err := buffered.Peek(len(zstdMagic))
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case !isCompressed(start):
		return io.NopCloser(buffered), nil
	case string(start) != zstdMagic:
		return gzip.NewReader(buffered)
	}
	decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderMaxMemory(maxWindow))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}

// A countingWriter is told how much is written, and can refuse.
type countingWriter func(n int64) error

func (w countingWriter) Write(p []byte) (int, error) { return len(p), w(int64(len(p))) }

// unpack makes an image's folder, and returns once that is on disk. After an error it holds unchecked files.
func (c *contents) unpack(dir string, b bounds, tell func(statedir.Progress)) error {
	root := filepath.Join(dir, rootName)
	if err := errors.Join(os.MkdirAll(root, 0o700), os.Chmod(root, 0o755)); err != nil {
		return err
	}
	u, err := newUnpacker(root, b)
	if err != nil {
		return err
	}
	defer u.close()
	progress := statedir.Progress{Step: "pulling the image", AllBytes: c.size()}
	report := func(n int64) error {
		progress.Bytes += n
		if tell != nil {
			tell(progress)
		}
		return nil
	}
	defer func() {
		progress.Over = true
		_ = report(0)
	}()
	for i, l := range c.layers {
		if err := l.unpack(u, report); err != nil {
			return fmt.Errorf("layer %d of %d: %w", i+1, len(c.layers), err)
		}
	}
	env, _ := json.Marshal(c.env) // strings always encode
	file, err := os.Create(filepath.Join(dir, envName))
	if err != nil {
		return err
	}
	_, err = file.Write(env)
	return errors.Join(err, unix.Syncfs(int(file.Fd())), file.Close())
}

func (l layer) unpack(u *unpacker, report countingWriter) error {
	blob, err := l.open()
	if err != nil {
		return err
	}
	defer blob.Close()
	sum := sha256.New()
	storedSum, tarSum := io.Writer(sum), io.Discard
	if l.ofTar {
		storedSum, tarSum = tarSum, storedSum
	}
	stored := io.TeeReader(io.LimitReader(blob, l.size), io.MultiWriter(storedSum, report))
	plain, err := decompress(stored)
	if err != nil {
		return err
	}
	defer plain.Close()
	stream := io.TeeReader(plain, io.MultiWriter(tarSum, countingWriter(u.read)))
	if err := u.layer(stream); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, stream) // the digest covers what follows the last entry too
	_, restErr := io.Copy(io.Discard, stored)
	if err = cmp.Or(err, restErr); err == nil && fmt.Sprintf("sha256:%x", sum.Sum(nil)) != l.digest {
		return mismatch(l.digest)
	}
	return err
}
