package guest

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// maxFile bounds a file that is edited or searched.
const maxFile = 16 << 20

// open never waits, as it would on a named pipe, and takes only a regular file.
func open(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, flags|unix.O_NONBLOCK|unix.O_NOCTTY, 0o666)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, cmp.Or(err, fmt.Errorf("%s is not a regular file", path))
	}
	return file, nil
}

func isBinary(data []byte) bool { return bytes.IndexByte(data[:min(len(data), 8000)], 0) >= 0 }

func readFile(ctx context.Context, c Call) (text []byte, err error) {
	file, err := open(c.Path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	in, first := bufio.NewReaderSize(file, maxOutput), max(c.Offset, 1)
	if start, _ := in.Peek(8000); isBinary(start) {
		return nil, fmt.Errorf("%s is binary, or UTF-16; look at it with the shell, as with od or iconv", c.Path)
	}
	for line := 1; c.Limit == 0 || line-first < c.Limit; line++ {
		part, err := in.ReadSlice('\n')
		long := errors.Is(err, bufio.ErrBufferFull)
		switch {
		case line < first:
		case len(text)+len(part) > maxOutput:
			return note(text, "cut here; read on with offset %d", line), nil
		case long:
			return note(part, "line %d is cut here; read on with offset %d", line, line+1), nil
		default:
			text = append(text, part...)
		}
		for errors.Is(err, bufio.ErrBufferFull) && ctx.Err() == nil {
			_, err = in.ReadSlice('\n')
		}
		if errors.Is(err, io.EOF) && line < first {
			return nil, fmt.Errorf("%s ends before line %d", c.Path, first)
		} else if errors.Is(err, io.EOF) {
			break
		} else if err = cmp.Or(ctx.Err(), err); err != nil {
			return text, err
		}
	}
	return text, nil
}

func readWhole(path string) ([]byte, error) {
	file, err := open(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	if len(data) > maxFile {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", path, maxFile>>20)
	}
	return data, err
}

// put keeps the file's mode and links. It makes room first, so that a full disk leaves the old text.
func put(path, text string) error {
	file, err := open(path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	if err = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, int64(len(text))); !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) {
		if _, err = file.WriteString(text); err == nil {
			err = file.Truncate(int64(len(text)))
		}
	}
	return errors.Join(err, file.Close())
}

func writeFile(c Call) ([]byte, error) {
	if err := os.MkdirAll(filepath.Dir(c.Path), 0o777); err != nil {
		return nil, err
	} else if err := put(c.Path, c.Content); err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, "wrote %d bytes to %s\n", len(c.Content), c.Path), nil
}

func editFile(c Call) ([]byte, error) {
	data, err := readWhole(c.Path)
	if err != nil {
		return nil, err
	}
	text, old, replacement := string(data), c.Old, c.New
	if ends := strings.Count(text, "\r\n"); ends > 0 && (ends == strings.Count(text, "\n") || !strings.Contains(text, old)) {
		crlf := strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n")
		old, replacement = crlf.Replace(old), crlf.Replace(replacement)
	}
	found := strings.Count(text, old)
	switch {
	case found == 0:
		return nil, fmt.Errorf("%s does not hold that text", c.Path)
	case found > 1 && !c.All:
		return nil, fmt.Errorf("%s holds that text %d times; give more of it, or set all", c.Path, found)
	case len(text)+found*(len(replacement)-len(old)) > maxFile:
		return nil, fmt.Errorf("%s would be over the limit of %d MiB", c.Path, maxFile>>20)
	}
	if err := put(c.Path, strings.ReplaceAll(text, old, replacement)); err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, "replaced %d in %s\n", found, c.Path), nil
}
