package coord

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// A changeSignal is a file, or in a shared store a row, that changes whenever other processes
// should read the store again. Reading it is cheap enough to do before each effect.
type changeSignal struct {
	once sync.Once
	file *os.File
	err  error

	asking sync.Mutex    // held through a query, and guards heard
	asked  atomic.Uint64 // how many queries have begun
	heard  uint64
}

// ask returns the answer to a query that began after the call did, which concurrent callers share.
func (c *changeSignal) ask(db *sqldb.Postgres) uint64 {
	before := c.asked.Load()
	c.asking.Lock()
	defer c.asking.Unlock()
	if c.asked.CompareAndSwap(before, before+1) {
		if db.Read(func(q sqldb.Conn) error { return q.Row(`SELECT bell FROM site`).Scan(&c.heard) }) != nil {
			c.heard = rand.Uint64()
		}
	}
	return c.heard
}

func (p *Peers) openSignal() (*os.File, error) {
	p.signal.once.Do(func() {
		p.signal.file, p.signal.err = os.OpenFile(filepath.Join(p.home, "bell"), os.O_RDWR|os.O_CREATE, 0o600)
		if p.signal.err == nil {
			p.signal.err = p.signal.file.Truncate(8)
		}
	})
	return p.signal.file, p.signal.err
}

// NotifyChange tells every process that something was committed that it may be waiting for.
func (p *Peers) NotifyChange() error {
	if p.shared != nil {
		return p.shared.Read(func(q sqldb.Conn) error { return q.Exec(`UPDATE site SET bell = $1`, rand.Int64()) })
	}
	file, err := p.openSignal()
	if err == nil {
		_, err = file.WriteAt(binary.BigEndian.AppendUint64(nil, rand.Uint64()), 0)
	}
	return err
}

// ChangeToken returns a value that differs after each NotifyChange. If it cannot tell, it always differs.
func (p *Peers) ChangeToken() uint64 {
	if p.shared != nil {
		return p.signal.ask(p.shared)
	}
	var value [8]byte
	file, err := p.openSignal()
	if err == nil {
		_, err = file.ReadAt(value[:], 0)
	}
	if err != nil {
		return rand.Uint64()
	}
	return binary.BigEndian.Uint64(value[:])
}

// Close closes the change signal's file.
func (p *Peers) Close() {
	p.signal.once.Do(func() { p.signal.err = sqldb.ErrClosed })
	if p.signal.file != nil {
		_ = p.signal.file.Close()
	}
}
