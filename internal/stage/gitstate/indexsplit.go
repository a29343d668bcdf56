package gitstate

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

var errSplitIndex = errors.New("malformed split index")

// joinSplitIndex returns the entries of the shared index that the link extension
// names, with some deleted, some replaced by the first of own, and the rest of own added.
func joinSplitIndex(d Dir, f gitdata.Format, link []byte, own []stagedEntry) ([]stagedEntry, error) {
	if len(link) < int(f) {
		return nil, errSplitIndex
	}
	id := hex.EncodeToString(link[:f])
	if id == zeroID(f) {
		return own, nil
	}
	shared, err := readSharedIndex(d, f, id)
	if err != nil {
		return nil, err
	}
	deleted, replaced := make([]bool, len(shared)), make([]bool, len(shared))
	if bitmaps := link[f:]; len(bitmaps) > 0 {
		bitmaps, ok1 := parseBitmap(bitmaps, deleted)
		bitmaps, ok2 := parseBitmap(bitmaps, replaced)
		if !ok1 || !ok2 || len(bitmaps) > 0 {
			return nil, errSplitIndex
		}
	}
	kept := shared[:0]
	for i, e := range shared {
		if replaced[i] {
			if len(own) == 0 || own[0].path != "" || deleted[i] {
				return nil, errSplitIndex
			}
			own[0].path = e.path
			e, own = own[0], own[1:]
		}
		if !deleted[i] {
			kept = append(kept, e)
		}
	}
	// An added entry takes the place of a shared one with its path and stage.
	all := slices.Concat(own, kept)
	slices.SortStableFunc(all, compareEntries)
	return slices.CompactFunc(all, func(a, b stagedEntry) bool { return compareEntries(a, b) == 0 }), nil
}

func readSharedIndex(d Dir, f gitdata.Format, id string) ([]stagedEntry, error) {
	data, err := d.ReadFile("sharedindex." + id)
	if err != nil {
		return nil, fmt.Errorf("read the shared index: %w", err)
	}
	shared, err := parseIndexFile(data, f)
	if err != nil {
		return nil, err
	}
	if _, split := shared.extensions["link"]; split || hex.EncodeToString(data[len(data)-int(f):]) != id {
		return nil, errSplitIndex
	}
	return shared.entries, nil
}

// parseBitmap reads an EWAH bitmap into bits, and returns what follows it. It is a
// list of 64-bit words. Each marker word gives a run of equal words, and how many literal ones follow.
func parseBitmap(data []byte, bits []bool) (rest []byte, ok bool) {
	if len(data) < 12 || int64(binary.BigEndian.Uint32(data[4:])) > int64(len(data)-12)/8 {
		return nil, false
	}
	end := 8 + 8*int(binary.BigEndian.Uint32(data[4:]))
	var at, literals uint64
	for word := range slices.Chunk(data[8:end], 8) {
		value, repeat := binary.BigEndian.Uint64(word), uint64(1)
		if literals > 0 {
			literals--
		} else {
			value, repeat, literals = -(value & 1), value>>1&0xffffffff, value>>33
		}
		for i := uint64(0); value != 0 && i < 64*repeat; i++ {
			if value>>(i%64)&1 == 0 {
				continue
			}
			if at+i >= uint64(len(bits)) {
				return nil, false
			}
			bits[at+i] = true
		}
		at = min(at+64*repeat, uint64(len(bits)))
	}
	return data[end+4:], literals == 0
}
