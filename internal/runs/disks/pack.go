package disks

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// chunkSize is how many bytes of a pack go into one object.
const chunkSize = 4 << 20

// A Pack is a run of bytes in a bucket, cut into objects that are each compressed and sealed. It never changes.
type Pack struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

func (p Pack) chunks() int64 { return (p.Size + chunkSize - 1) / chunkSize }

// NewKey returns a key for one archive.
func NewKey() []byte {
	key := make([]byte, 32)
	rand.Read(key)
	return key
}

var (
	encoder = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(2))
	})
	decoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxObject), zstd.WithDecoderConcurrency(2))
	})
)

// A shelf holds the packs of one archive.
type shelf struct {
	bucket *Bucket
	name   string
	sealer cipher.AEAD
}

func newShelf(bucket *Bucket, name string, key []byte) (shelf, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return shelf{}, err
	}
	sealer, err := cipher.NewGCMWithRandomNonce(block)
	return shelf{bucket, name, sealer}, err
}

// object returns a chunk's name, which its seal covers, so that no other can take its place.
func (s shelf) object(p Pack, chunk int64) string {
	return fmt.Sprintf("%s/%s.%d", s.name, p.Name, chunk)
}

// remove reports nothing: what stays goes with the archive.
func (s shelf) remove(ctx context.Context, p Pack) {
	for chunk := range p.chunks() {
		if _, err := s.bucket.send(ctx, http.MethodDelete, s.bucket.key(s.object(p, chunk)), nil, nil); err != nil {
			return
		}
	}
}

// write stores all that from gives as a pack.
func (s shelf) write(ctx context.Context, name string, from io.Reader) (p Pack, err error) {
	compressor, err := encoder()
	if err != nil {
		return p, err
	}
	for p.Name = name; ; {
		data, err := io.ReadAll(io.LimitReader(from, chunkSize))
		if err != nil || len(data) == 0 {
			return p, err
		}
		object := s.object(p, p.chunks())
		p.Size += int64(len(data))
		sealed := s.sealer.Seal(data[:0], nil, compressor.EncodeAll(data, nil), []byte(object))
		if _, err := s.bucket.send(ctx, http.MethodPut, s.bucket.key(object), nil, sealed); err != nil {
			return p, err
		}
	}
}

func newPackName() string { return strings.ToLower(rand.Text()) }

// A packReader fetches the chunks that are asked for, and keeps the last.
type packReader struct {
	fetch func(chunk int64) ([]byte, error)
	chunk int64
	data  []byte
}

func (s shelf) open(ctx context.Context, p Pack) *packReader {
	return &packReader{chunk: -1, fetch: func(chunk int64) ([]byte, error) {
		object := s.object(p, chunk)
		sealed, err := s.bucket.send(ctx, http.MethodGet, s.bucket.key(object), nil, nil)
		if err != nil {
			return nil, err
		}
		compressed, err := s.sealer.Open(nil, nil, sealed, []byte(object))
		if err != nil {
			return nil, fmt.Errorf("the bucket's object %s is damaged, or is not what was stored", object)
		}
		decompressor, err := decoder()
		if err != nil {
			return nil, err
		}
		return decompressor.DecodeAll(compressed, nil)
	}}
}

// copyTo writes size bytes from an offset.
func (r *packReader) copyTo(w io.Writer, offset, size int64) error {
	for size > 0 {
		if chunk := offset / chunkSize; chunk != r.chunk {
			data, err := r.fetch(chunk)
			if err != nil {
				return err
			}
			r.chunk, r.data = chunk, data
		}
		start := offset % chunkSize
		if start >= int64(len(r.data)) {
			return io.ErrUnexpectedEOF
		}
		n, err := w.Write(r.data[start:min(start+size, int64(len(r.data)))])
		if err != nil {
			return err
		}
		offset, size = offset+int64(n), size-int64(n)
	}
	return nil
}
