package proofdir

import (
	"archive/zip"
	"bytes"
	"errors"
	"io/fs"
	"strings"
	"testing"
)

func TestADownloadHoldsOnlyTheProof(t *testing.T) {
	entry := func(name string, mode fs.FileMode, size uint64) *zip.FileHeader {
		h := &zip.FileHeader{Name: name, UncompressedSize64: size}
		h.SetMode(mode)
		return h
	}
	for name, c := range map[string]struct {
		extra   *zip.FileHeader
		refusal string
	}{
		"a folder":          {entry("proof/attachments/", fs.ModeDir, 0), ""},
		"an anchor":         {entry("anchor.json", 0, 0), ""},
		"a way out":         {entry("proof/../../x", 0, 0), "not a plain file"},
		"a folder outside":  {entry("proof/../x/", fs.ModeDir, 0), "not a plain file"},
		"an absolute path":  {entry("/proof/x", 0, 0), "not a plain file"},
		"a backslash":       {entry(`proof/..\x`, 0, 0), "not a plain file"},
		"a file beside it":  {entry("README", 0, 0), "not a plain file"},
		"a link":            {entry("proof/link", fs.ModeSymlink, 0), "not a plain file"},
		"a repeated name":   {entry("proof/a", 0, 0), "repeated"},
		"too much unpacked": {entry("proof/b", 0, maxUnpacked+1), "4 GiB"},
	} {
		var data bytes.Buffer
		w := zip.NewWriter(&data)
		_, errFirst := w.Create("proof/a")
		_, errExtra := w.CreateRaw(c.extra)
		if err := errors.Join(errFirst, errExtra, w.Close()); err != nil {
			t.Fatal(err)
		}
		folder, err := OpenDownload(bytes.NewReader(data.Bytes()), int64(data.Len()))
		if c.refusal == "" && err == nil {
			_, err = fs.Stat(folder, "a")
		}
		_, isBroken := errors.AsType[*BrokenError](err)
		if c.refusal == "" && err != nil || c.refusal != "" && (!isBroken || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, err := OpenDownload(strings.NewReader(""), MaxDownloadSize+1); err == nil || !strings.Contains(err.Error(), "256 MiB") {
		t.Errorf("a zip over the limit: %v", err)
	}
}
