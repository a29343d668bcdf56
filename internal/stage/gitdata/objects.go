package gitdata

import (
	"bufio"
	"compress/zlib"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
)

const (
	maxObjectSize = 16 << 20
	maxPacks      = 256
	readCost      = 4 << 10 // charged for each read, so that tiny objects are not free
)

var (
	// ErrBudget means that a Store has read as much as it was allowed to.
	ErrBudget  = errors.New("too much history to read")
	errMissing = errors.New("object not found")
	errCorrupt = errors.New("corrupt object")
)

// Folder is one objects directory.
type Folder struct {
	Open  func(name string) (*os.File, error) // name is relative to the directory
	Packs []string                            // the names in its pack folder
}

// Store reads objects from a list of folders, the first that has one winning.
type Store struct {
	format  Format
	folders []Folder
	packs   [][]*pack
	budget  int64
	maxSize int64 // of one object
}

// NewStore returns a store that inflates at most budget bytes in all.
func NewStore(format Format, budget int64, folders ...Folder) *Store {
	s := &Store{format: format, folders: folders, budget: budget, maxSize: maxObjectSize, packs: make([][]*pack, len(folders))}
	for i, folder := range folders {
		for _, name := range folder.Packs {
			if stem, ok := strings.CutSuffix(name, ".idx"); ok && len(s.packs[i]) < maxPacks {
				if p, err := openPack(folder, "pack/"+stem, format); err == nil {
					s.packs[i] = append(s.packs[i], p)
				}
			}
		}
	}
	return s
}

// Close releases the packs.
func (s *Store) Close() {
	for _, packs := range s.packs {
		for _, p := range packs {
			p.close()
		}
	}
}

// Has reports whether an object is present, without reading it.
func (s *Store) Has(id string) bool {
	loose, p, _ := s.locate(id)
	if loose != nil {
		loose.Close()
	}
	return loose != nil || p != nil
}

func (s *Store) locate(id string) (loose *os.File, in *pack, offset int64) {
	raw, err := hex.DecodeString(id)
	if err != nil || len(raw) != int(s.format) {
		return nil, nil, 0
	}
	for i, folder := range s.folders {
		for _, p := range s.packs[i] {
			if offset, ok := p.find(raw); ok {
				return nil, p, offset
			}
		}
		if f, err := folder.Open(id[:2] + "/" + id[2:]); err == nil {
			return f, nil, 0
		}
	}
	return nil, nil, 0
}

type object struct {
	kind string
	data []byte
}

func (s *Store) read(id string) (object, error) {
	o, err := s.load(id, 0)
	if err == nil {
		h := s.format.NewHash(o.kind, int64(len(o.data)))
		h.Write(o.data)
		if hex.EncodeToString(h.Sum(nil)) != id {
			err = errCorrupt
		}
	}
	if err != nil {
		return object{}, fmt.Errorf("read %.64q: %w", id, err)
	}
	return o, nil
}

func (s *Store) load(id string, depth int) (object, error) {
	loose, p, offset := s.locate(id)
	if p != nil {
		return s.unpack(p, offset, depth)
	}
	if loose == nil {
		return object{}, errMissing
	}
	defer loose.Close()
	z, err := zlib.NewReader(io.LimitReader(loose, 2*s.maxSize))
	if err != nil {
		return object{}, err
	}
	r := bufio.NewReaderSize(z, 64)
	header, err := r.ReadSlice(0)
	if err != nil {
		return object{}, errCorrupt
	}
	kind, digits, _ := strings.Cut(string(header[:len(header)-1]), " ")
	size, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return object{}, errCorrupt
	}
	data, err := s.take(r, size)
	return object{kind, data}, err
}

func (s *Store) charge(size int64) error {
	if size < 0 || size > s.maxSize {
		return fmt.Errorf("object is larger than %d bytes", s.maxSize)
	}
	if s.budget -= size + readCost; s.budget < 0 {
		return ErrBudget
	}
	return nil
}

func (s *Store) take(r io.Reader, size int64) ([]byte, error) {
	if err := s.charge(size); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err := io.ReadFull(r, data)
	return data, err
}
