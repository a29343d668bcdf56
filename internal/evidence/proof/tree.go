package proof

import (
	"crypto/sha256"
	"fmt"
	"math/bits"

	"golang.org/x/mod/sumdb/tlog"
)

// A Hash is a node of a Merkle tree.
type Hash = tlog.Hash

// A Tree is an RFC 6962 Merkle tree that can only grow. It keeps the roots of
// its complete subtrees, one for each bit set in its size. The zero Tree is empty.
type Tree struct {
	size  int64
	peaks []Hash // largest subtree first
}

// RestoreTree returns the tree with the given Size and Frontier.
func RestoreTree(size int64, frontier []byte) (*Tree, error) {
	if size < 0 || len(frontier) != bits.OnesCount64(uint64(size))*tlog.HashSize {
		return nil, fmt.Errorf("a frontier of %d bytes does not fit a tree of %d events", len(frontier), size)
	}
	t := &Tree{size: size}
	for ; len(frontier) > 0; frontier = frontier[tlog.HashSize:] {
		t.peaks = append(t.peaks, Hash(frontier))
	}
	return t, nil
}

// Add appends a leaf.
func (t *Tree) Add(leaf []byte) {
	h := tlog.RecordHash(leaf)
	for n := t.size; n&1 == 1; n >>= 1 {
		last := len(t.peaks) - 1
		h, t.peaks = tlog.NodeHash(t.peaks[last], h), t.peaks[:last]
	}
	t.peaks = append(t.peaks, h)
	t.size++
}

// Size returns the number of leaves.
func (t *Tree) Size() int64 { return t.size }

// Root returns the tree's hash.
func (t *Tree) Root() Hash {
	if t.size == 0 {
		return sha256.Sum256(nil)
	}
	root := t.peaks[len(t.peaks)-1]
	for i := len(t.peaks) - 2; i >= 0; i-- {
		root = tlog.NodeHash(t.peaks[i], root)
	}
	return root
}

// Frontier returns what RestoreTree needs to go on adding leaves.
func (t *Tree) Frontier() []byte {
	b := make([]byte, 0, len(t.peaks)*tlog.HashSize)
	for _, peak := range t.peaks {
		b = append(b, peak[:]...)
	}
	return b
}
