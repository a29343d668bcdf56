package stage

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// recordHeader starts every file that a stage or a journal keeps. The rest is
// gob, which unlike JSON carries file names that are not UTF-8.
const recordHeader = "cordon stage 1\n"

// writeRecord replaces a file atomically, and durably if asked.
func writeRecord(path string, value any, durable bool) error {
	buf := bytes.NewBufferString(recordHeader)
	if err := gob.NewEncoder(buf).Encode(value); err != nil {
		return err
	}
	temp := path + ".tmp"
	err := os.WriteFile(temp, buf.Bytes(), 0o600)
	if err == nil && durable {
		err = syncPaths(temp)
	}
	if err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
		return err
	}
	if durable {
		return syncPaths(filepath.Dir(path))
	}
	return nil
}

// errEmptyRecord is what a power cut leaves of a record that was not synced.
var errEmptyRecord = errors.New("the file is empty")

func readRecord(path string, value any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	body, ok := bytes.CutPrefix(data, []byte(recordHeader))
	switch {
	case len(data) == 0:
		err = errEmptyRecord
	case !ok:
		err = errors.New("it is damaged, or from another version of Cordon")
	default:
		err = gob.NewDecoder(bytes.NewReader(body)).Decode(value)
	}
	if err != nil {
		return fmt.Errorf("read %q: %w", path, err)
	}
	return nil
}

func syncPaths(paths ...string) error {
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return nil
}
