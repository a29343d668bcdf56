package manifest

import (
	"fmt"
	"hash/crc32"

	"github.com/cordon-run/cordon/internal/stage/content"
)

// A List stores sorted items in chunks that end at certain keys, so that two
// lists that differ a little share most of them. An empty list has the zero digest.
type List[T any] struct {
	Key   func(*T) string
	Code  func(*Codec, *T)
	Nodes func(*T) []Node // those whose content the list keeps in use; may be nil
}

const (
	chunkItems = 128 // on average
	maxChunk   = 1 << 30
)

// Entries stores manifests, without their stamps.
var Entries = List[Entry]{
	Key: func(e *Entry) string { return e.Path },
	Code: func(c *Codec, e *Entry) {
		c.String(&e.Path)
		c.Node(&e.Node)
	},
	Nodes: func(e *Entry) []Node { return []Node{e.Node} },
}

// Save stores items, and returns the digest of their list.
func (l List[T]) Save(store *content.Store, items []T) (content.Digest, error) {
	var top, chunk Codec
	for i := range items {
		l.Code(&chunk, &items[i])
		if i < len(items)-1 && crc32.ChecksumIEEE([]byte(l.Key(&items[i])))%chunkItems != 0 {
			continue
		}
		d, err := store.Put(chunk.out)
		if err != nil {
			return d, err
		}
		top.Digest(&d)
		chunk.out = chunk.out[:0]
	}
	if len(items) == 0 {
		return content.Digest{}, nil
	}
	return store.Put(top.out)
}

// Load reverses Save.
func (l List[T]) Load(store *content.Store, id content.Digest) (items []T, err error) {
	err = l.each(store, id, func(content.Digest) bool { return true }, func(item *T) { items = append(items, *item) })
	return items, err
}

// A Marks is the set of contents in use.
type Marks struct {
	Live map[content.Digest]bool
	read map[content.Digest]bool // apart, since a workload's file could have a chunk's very bytes
}

// NewMarks returns an empty set.
func NewMarks() *Marks { return &Marks{map[content.Digest]bool{}, map[content.Digest]bool{}} }

// Mark adds a list and the contents that it names.
func (l List[T]) Mark(store *content.Store, id content.Digest, marks *Marks) error {
	isNew := func(d content.Digest) bool {
		was := marks.read[d]
		marks.read[d], marks.Live[d] = true, true
		return !was
	}
	if !isNew(id) {
		return nil
	}
	return l.each(store, id, isNew, func(item *T) {
		if l.Nodes == nil {
			return
		}
		for _, n := range l.Nodes(item) {
			if n.Type == File {
				marks.Live[n.Digest] = true
			}
		}
	})
}

func (l List[T]) each(store *content.Store, id content.Digest, wanted func(content.Digest) bool, visit func(*T)) error {
	if id == (content.Digest{}) {
		return nil
	}
	data, err := store.Read(id, maxChunk)
	if err != nil {
		return fmt.Errorf("read a list of files: %w", err)
	}
	top := Reader(data)
	var item, zero T
	for top.More() {
		var d content.Digest
		top.Digest(&d)
		if !wanted(d) {
			continue
		}
		data, err := store.Read(d, maxChunk)
		if err != nil {
			return fmt.Errorf("read a list of files: %w", err)
		}
		chunk := Reader(data)
		for chunk.More() {
			item = zero
			l.Code(chunk, &item)
			visit(&item)
		}
		if err := chunk.Err(); err != nil {
			return err
		}
	}
	return top.Err()
}
