package sqldb

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
)

// SQLite takes an empty database for a new one, and a write-ahead log that is damaged or
// gone for one that ends early. Either would forget pauses, revocations and used keys
// without a word, so a file beside the database says how far that is known to have come.
//
// The watermark is written after a durable commit and never synced. It may lag, and it is never ahead.
const watermarkSuffix = "-mark"

// A slot is the place in the watermark of eight bytes and their checksum.
type slot int64

const (
	reachedSlot slot = 0  // the feed's last id
	keySlot     slot = 12 // a fingerprint of the host key, once that was found to be the store's
)

// A commitWatermark's zero value says nothing.
type commitWatermark struct {
	found []byte   // the file, as it was before the database was opened
	file  *os.File // opened by the first write
}

func readWatermark(database string) (commitWatermark, error) {
	found, err := os.ReadFile(database + watermarkSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return commitWatermark{found: found}, err
}

func sealSlot(value uint64) []byte {
	data := binary.BigEndian.AppendUint64(nil, value)
	return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

// get returns 0 for a slot that is unwritten, or was being written.
func (m *commitWatermark) get(at slot) uint64 {
	if data := m.found[min(int(at), len(m.found)):]; len(data) >= 8 && bytes.HasPrefix(data, sealSlot(binary.BigEndian.Uint64(data))) {
		return binary.BigEndian.Uint64(data)
	}
	return 0
}

// setWatermark needs db.mu. If it fails, the watermark lags.
func (db *SQLite) setWatermark(at slot, value uint64) {
	if db.watermark.file == nil {
		db.watermark.file, _ = os.OpenFile(db.path+watermarkSuffix, os.O_WRONLY|os.O_CREATE, 0o600)
	}
	_, _ = db.watermark.file.WriteAt(sealSlot(value), int64(at))
}

// feedEnd only rises: whatever removes rows of the feed adds one first.
func feedEnd(q Conn) (id uint64, err error) {
	_, err = q.Get(`SELECT coalesce(max(id), 0) FROM feed`, nil, &id)
	return id, err
}

// checkPresent comes before SQLite, which deletes the write-ahead log of an empty database.
func (m *commitWatermark) checkPresent(database string) error {
	size := func(path string) int64 {
		if info, err := os.Stat(path); err == nil {
			return info.Size()
		}
		return 0
	}
	// In this order, since another process may be making the store: it writes the database first.
	if (m.get(reachedSlot) > 0 || size(database+"-wal") > 0) && size(database) == 0 {
		return damaged(database, errors.New("it is missing or empty, though it has been used"))
	}
	return nil
}

// checkReached comes before any write, which would overwrite what is left of the write-ahead log.
func (db *SQLite) checkReached() error {
	want := db.watermark.get(reachedSlot)
	if want == 0 {
		return nil
	}
	var has uint64
	version, err := readVersion(db.Conn())
	if err == nil && version > 0 {
		has, err = feedEnd(db.Conn())
	}
	if err == nil && has < want {
		return damaged(db.path, fmt.Errorf("it has lost its latest commits, so %s-wal is damaged or gone, or this is an older copy", FileName))
	}
	return err
}

// KeyFingerprint returns what SetKeyFingerprint had noted when the database was opened, or 0.
func (db *SQLite) KeyFingerprint() uint64 { return db.watermark.get(keySlot) }

// SetKeyFingerprint notes the host key that was found to be the store's. Call it only inside Read.
func (db *SQLite) SetKeyFingerprint(fingerprint uint64) { db.setWatermark(keySlot, fingerprint) }
