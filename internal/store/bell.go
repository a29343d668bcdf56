package store

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
)

// A bell is a file, or in a shared store a row, that changes whenever other processes
// should read the store again. Reading it is cheap enough to do before each effect.
type bell struct {
	once sync.Once
	file *os.File
	err  error

	asking sync.Mutex    // held through a query, and guards heard
	asked  atomic.Uint64 // how many queries have begun
	heard  uint64
}

// ask returns the answer to a query that began after the call did, which concurrent callers share.
func (b *bell) ask(db *postgres) uint64 {
	before := b.asked.Load()
	b.asking.Lock()
	defer b.asking.Unlock()
	if b.asked.CompareAndSwap(before, before+1) {
		if db.read(func(q session) error { return q.row(`SELECT bell FROM site`).Scan(&b.heard) }) != nil {
			b.heard = rand.Uint64()
		}
	}
	return b.heard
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
	if s.shared != nil {
		return s.db.read(func(q session) error { return q.exec(`UPDATE site SET bell = $1`, rand.Int64()) })
	}
	file, err := s.openBell()
	if err == nil {
		_, err = file.WriteAt(binary.BigEndian.AppendUint64(nil, rand.Uint64()), 0)
	}
	return err
}

// Bell returns a value that differs after each Ring. If it cannot tell, it always differs.
func (s *Store) Bell() uint64 {
	if s.shared != nil {
		return s.bell.ask(s.shared)
	}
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
