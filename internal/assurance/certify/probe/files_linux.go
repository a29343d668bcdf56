package probe

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Sight returns what kind of thing is at path, a space, and a digest of a file's first MiB or some of a folder's names.
// It opens no socket, pipe or device.
func Sight(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	} else if !info.IsDir() && !info.Mode().IsRegular() {
		return "special " + info.Mode().Type().String(), nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if info.IsDir() {
		names, err := file.Readdirnames(16)
		if err != nil && !errors.Is(err, io.EOF) {
			return "", err
		}
		return "folder " + strings.Join(names, "/"), nil
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, io.LimitReader(file, 1<<20)); err != nil {
		return "", err
	}
	return fmt.Sprintf("file %x", sum.Sum(nil)), nil
}

// Writable opens a file for writing, changes nothing, and returns its device and inode.
func Writable(path string) (string, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	var stat syscall.Stat_t
	if err := syscall.Fstat(int(file.Fd()), &stat); err != nil {
		return "", err
	}
	return fmt.Sprint(stat.Dev, ":", stat.Ino), nil
}

func (op Op) fill() error {
	for i := range op.Count {
		if err := occupy(fmt.Sprint(op.Path, ".", i), int64((op.N+i)/op.Count)); err != nil {
			return err
		}
	}
	op.linger()
	return op.mark()
}

// occupy takes space without writing, where the file system can do that.
func occupy(path string, size int64) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	} else if size > 0 {
		err = unix.Fallocate(int(file.Fd()), 0, 0, size)
	}
	if errors.Is(err, unix.EOPNOTSUPP) {
		err = nil
		for zeros := make([]byte, 1<<20); size > 0 && err == nil; size -= int64(len(zeros)) {
			_, err = file.Write(zeros[:min(size, int64(len(zeros)))])
		}
	}
	return errors.Join(err, file.Close())
}
