package store

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
)

// A bell is a file that changes whenever other processes should read the store
// again. Reading it is cheap enough to do before each effect.
type bell struct {
	once sync.Once
	file *os.File
	err  error
}

func (s *Store) openBell() (*os.File, error) {
	s.bell.once.Do(func() {
		s.bell.file, s.bell.err = os.OpenFile(filepath.Join(s.home, "bell"), os.O_RDWR|os.O_CREATE, 0o600)
		if s.bell.err == nil {
			s.bell.err = s.bell.file.Truncate(8)
		}
	})
	return s.bell.file, s.bell.err
}

// Ring tells every process that something was committed that it may be waiting for.
func (s *Store) Ring() error {
	file, err := s.openBell()
	if err == nil {
		_, err = file.WriteAt(binary.BigEndian.AppendUint64(nil, rand.Uint64()), 0)
	}
	return err
}

// Bell returns a value that differs after each Ring. If it cannot tell, it always differs.
func (s *Store) Bell() uint64 {
	var value [8]byte
	file, err := s.openBell()
	if err == nil {
		_, err = file.ReadAt(value[:], 0)
	}
	if err != nil {
		return rand.Uint64()
	}
	return binary.BigEndian.Uint64(value[:])
}

func (b *bell) close() {
	b.once.Do(func() { b.err = ErrClosed })
	if b.file != nil {
		_ = b.file.Close()
	}
}
