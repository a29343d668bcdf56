package gitdata

import "os"

// FileBlob makes a Blob of an open file, which closing the Blob closes.
func FileBlob(f *os.File) Blob {
	info, err := f.Stat()
	if err != nil {
		return fileBlob{f, 0} // reads as a damaged file
	}
	return fileBlob{f, info.Size()}
}

type fileBlob struct {
	*os.File
	size int64
}

func (b fileBlob) Size() int64 { return b.size }
