package gitconfig

import (
	"io"
	"os"
	"syscall"
)

const maxFileSize = 4 << 20

// ReadFile returns up to 4 MiB of a regular file, and nil for anything else.
// It follows links, and never waits for the writer of a FIFO.
func ReadFile(path string) []byte {
	info, err := os.Stat(path) // first, since opening a device can have effects
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	info, err = file.Stat() // again, since it may have been replaced
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data := make([]byte, min(info.Size(), maxFileSize))
	n, _ := io.ReadFull(file, data)
	return data[:n]
}
