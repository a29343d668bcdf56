package proofdir

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// The limits of an archive.
const (
	MaxArchiveSize  = 60 << 20  // as it is pushed
	MaxDownloadSize = 256 << 20 // as it is verified from a file
	maxUnpacked     = 4 << 30
	maxArchiveFiles = 200_000
	maxAnchorSize   = 64 << 10
)

const (
	anchorFile    = "anchor.json"
	archiveFolder = "proof"
)

var errArchiveSize = fmt.Errorf("the packed proof is over the limit of %d MiB", MaxArchiveSize>>20)

// An Archive is a proof as it travels: a zip of anchor.json and the folder proof. Nothing in it is verified yet.
type Archive struct {
	Anchor Anchor
	Proof  fs.FS
	zip    *zip.Reader
}

// Identify returns the digest of a proof's statement, and its checkpoint file.
func Identify(dir fs.FS) (statement string, sealed []byte, err error) {
	f := files{fsys: dir}
	signed, err := f.unbound(statementFile, proof.MaxEnvelopeSize)
	if err == nil {
		sealed, err = f.unbound(checkpointFile, proof.MaxCheckpointSize)
	}
	return proof.Digest(signed), sealed, err
}

// A boundedBuffer refuses to grow past the size of an archive.
type boundedBuffer struct{ data []byte }

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if len(b.data)+len(p) > MaxArchiveSize {
		return 0, errArchiveSize
	}
	b.data = append(b.data, p...)
	return len(p), nil
}

// Pack makes the archive of a proof's folder.
func Pack(dir fs.FS, a Anchor) ([]byte, error) {
	var out boundedBuffer
	w := zip.NewWriter(&out)
	anchor, err := w.Create(anchorFile)
	if err == nil {
		err = json.NewEncoder(anchor).Encode(a)
	}
	if err == nil {
		err = fs.WalkDir(dir, ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			from, err := files{fsys: dir}.open(name)
			if err != nil {
				return err
			}
			defer from.Close()
			to, err := w.Create(archiveFolder + "/" + name)
			if err == nil {
				_, err = io.Copy(to, from)
			}
			return err
		})
	}
	if err == nil {
		err = w.Close()
	}
	return out.data, err
}

// Unpack refuses an archive that another program could unpack differently, or outside its folder.
func Unpack(data []byte) (*Archive, error) {
	if len(data) > MaxArchiveSize {
		return nil, errArchiveSize
	}
	r, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, fmt.Errorf("it is not a packed proof: %w", err)
	} else if err := checkEntries(r.File); err != nil {
		return nil, err
	}
	a := &Archive{zip: r}
	text, err := files{fsys: r}.unbound(anchorFile, maxAnchorSize)
	if err != nil {
		return nil, err
	} else if err := json.Unmarshal(text, &a.Anchor); err != nil {
		return nil, broken(anchorFile, "%v", err)
	}
	a.Proof, err = fs.Sub(r, archiveFolder)
	return a, err
}

// checkEntries admits only plain files, each once, that are the anchor or lie in the proof's folder.
func checkEntries(entries []*zip.File) error {
	if len(entries) > maxArchiveFiles {
		return fmt.Errorf("the proof is over the limit of %d files", maxArchiveFiles)
	}
	seen, room := map[string]bool{}, uint64(maxUnpacked)
	for _, f := range entries {
		inside := f.Name == anchorFile || strings.HasPrefix(f.Name, archiveFolder+"/")
		if !inside || !fs.ValidPath(f.Name) || strings.Contains(f.Name, `\`) || !f.Mode().IsRegular() || seen[f.Name] {
			return fmt.Errorf("the entry %.100q is repeated, or is not a plain file of the proof", f.Name)
		} else if f.UncompressedSize64 > room { // the reader holds each file to its stated size
			return errors.New("the proof is over the limit of 4 GiB")
		}
		seen[f.Name], room = true, room-f.UncompressedSize64
	}
	return nil
}

// OpenDownload returns the proof's folder inside a zip that the console gave, and writes nothing to disk.
// Such a zip may have entries for its folders, and need not have an anchor, which is not read.
// An entry that does not belong in a proof gives a BrokenError.
func OpenDownload(file io.ReaderAt, size int64) (fs.FS, error) {
	if size > MaxDownloadSize {
		return nil, fmt.Errorf("the zip is over the limit of %d MiB", MaxDownloadSize>>20)
	}
	r, err := zip.NewReader(file, size)
	if err != nil {
		return nil, fmt.Errorf("it is neither a folder nor a whole zip: %w", err)
	}
	if err := checkEntries(slices.DeleteFunc(slices.Clone(r.File), isProofFolder)); err != nil {
		return nil, broken("archive", "%v", err)
	}
	return fs.Sub(r, archiveFolder)
}

func isProofFolder(f *zip.File) bool {
	name, isFolder := strings.CutSuffix(f.Name, "/")
	return isFolder && f.Mode().Type() == fs.ModeDir && strings.HasPrefix(f.Name, archiveFolder+"/") && fs.ValidPath(name) && !strings.Contains(name, `\`)
}

// Repack returns the archive with nothing but its files' names and content.
func (a *Archive) Repack() ([]byte, error) {
	var out boundedBuffer
	w := zip.NewWriter(&out)
	for _, f := range a.zip.File {
		from, err := f.OpenRaw()
		if err != nil {
			return nil, err
		}
		to, err := w.CreateRaw(&zip.FileHeader{
			Name: f.Name, Method: f.Method, CRC32: f.CRC32, CompressedSize64: f.CompressedSize64, UncompressedSize64: f.UncompressedSize64,
			ReaderVersion: 20, CreatorVersion: 20,
		})
		if err == nil {
			_, err = io.Copy(to, from)
		}
		if err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.data, err
}
