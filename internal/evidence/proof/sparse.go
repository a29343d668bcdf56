package proof

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"io"
)

const sparseBlock = 64 << 10

// A SparseSum digests a file that is mostly zeros without hashing those. It is the
// SHA-256 of each 64 KiB block that is not all zero, led by its offset, and then of
// the file's size. The numbers are big-endian and take eight bytes.
type SparseSum struct{ sum hash.Hash }

// NewSparseSum returns the sum of no blocks.
func NewSparseSum() SparseSum { return SparseSum{sha256.New()} }

// Add takes the blocks that are not all zero, in order.
func (s SparseSum) Add(offset int64, block []byte) {
	s.sum.Write(binary.BigEndian.AppendUint64(nil, uint64(offset)))
	s.sum.Write(block)
}

// Digest ends the sum.
func (s SparseSum) Digest(size int64) string {
	s.sum.Write(binary.BigEndian.AppendUint64(nil, uint64(size)))
	return HashDigest(s.sum)
}

// DigestBothWays returns a stream's plain digest and its SparseSum.
func DigestBothWays(from io.Reader) (plain, sparse string, err error) {
	whole, blocks := sha256.New(), NewSparseSum()
	block, zeros := make([]byte, sparseBlock), make([]byte, sparseBlock)
	for size := int64(0); ; {
		n, err := io.ReadFull(from, block)
		whole.Write(block[:n])
		if !bytes.Equal(block[:n], zeros[:n]) {
			blocks.Add(size, block[:n])
		}
		size += int64(n)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return HashDigest(whole), blocks.Digest(size), nil
		} else if err != nil {
			return "", "", err
		}
	}
}

// HasContent reports whether an entry is a file with these digests.
func (e Entry) HasContent(plain, sparse string) bool {
	return e.Type == TypeFile && (e.Sparse && e.Digest == sparse || !e.Sparse && e.Digest == plain)
}
