// Package record keeps a value in a file that is replaced whole or not at all,
// and that is never read if it is damaged or comes from a newer Cordon.
//
// Values are encoded with gob, which unlike JSON carries file names that are
// not UTF-8. Gob goes by the names of fields, so those are part of the format.
package record

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/base/hostfs"
)

// Format is the version of what this Cordon writes.
const Format = 2

// A file is this prefix, a format and a newline, the value, and a CRC-32 of all that.
const prefix = "cordon stage "

var (
	// ErrEmpty is what a power cut leaves of a record that was not synced.
	ErrEmpty = errors.New("the file is empty")
	// ErrDamaged means that a record fails its checksum.
	ErrDamaged = errors.New("it is damaged")
	// ErrNewer means that a later release wrote the record.
	ErrNewer = errors.New("it is from a newer version of Cordon; use that version")
	// ErrOlder means that the record needs a migration.
	ErrOlder = errors.New("it is in an earlier format")
)

// Write replaces a file atomically, and durably if asked.
func Write(path string, value any, durable bool) error {
	var body bytes.Buffer
	if err := gob.NewEncoder(&body).Encode(value); err != nil {
		return err
	}
	return WriteBytes(path, body.Bytes(), durable)
}

// WriteBytes is Write for a value that the caller has encoded.
func WriteBytes(path string, body []byte, durable bool) error {
	header := []byte(prefix + strconv.Itoa(Format) + "\n")
	sum := crc32.Update(crc32.ChecksumIEEE(header), crc32.IEEETable, body)
	temp := path + ".tmp"
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	for _, part := range [][]byte{header, body, binary.BigEndian.AppendUint32(nil, sum)} {
		if err == nil {
			_, err = f.Write(part)
		}
	}
	if err == nil && durable {
		err = f.Sync()
	}
	err = errors.Join(err, f.Close())
	if err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
		return err
	}
	if durable {
		return hostfs.Sync(filepath.Dir(path))
	}
	return nil
}

// Read reverses Write.
func Read(path string, value any) error { return ReadFormat(path, Format, value) }

// ReadFormat is Read for a record that must have the given format.
func ReadFormat(path string, format int, value any) error {
	body, err := readBody(path, format)
	if err != nil {
		return err
	}
	if err := gob.NewDecoder(bytes.NewReader(body)).Decode(value); err != nil {
		return fmt.Errorf("read %q: %w", path, err)
	}
	return nil
}

// ReadBytes reverses WriteBytes.
func ReadBytes(path string) ([]byte, error) { return readBody(path, Format) }

func readBody(path string, want int) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	end := max(0, len(data)-crc32.Size)
	header, body, _ := bytes.Cut(data[:end], []byte("\n"))
	digits, known := strings.CutPrefix(string(header), prefix)
	format, _ := strconv.Atoi(digits)
	switch {
	case len(data) == 0:
		err = ErrEmpty
	case !known || binary.BigEndian.Uint32(data[end:]) != crc32.ChecksumIEEE(data[:end]):
		err = ErrDamaged
	case format > want:
		err = ErrNewer
	case format < want:
		err = ErrOlder
	default:
		return body, nil
	}
	return nil, fmt.Errorf("read %q: %w", path, err)
}

// Boot names this start of the machine. What was written without a sync can be trusted only during the same one.
var Boot = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})
