package envd

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/sandbox/guest/ops"
)

type written struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func (x *exchange) upload() error {
	body, err := x.unpackedBody()
	if err != nil {
		return err
	}
	name, files := x.r.URL.Query().Get("path"), make([]written, 1)
	switch kind, parameters, _ := mime.ParseMediaType(x.r.Header.Get("Content-Type")); {
	case kind == "multipart/form-data":
		files, err = x.writeParts(name, multipart.NewReader(bufio.NewReaderSize(body, 64<<10), parameters["boundary"]))
	case kind != "application/octet-stream":
		err = invalid("an upload is multipart/form-data or application/octet-stream")
	case x.r.ContentLength > ops.MaxFile:
		err = invalid("the file is over the limit of %d GiB", ops.MaxFile>>30)
	default:
		files[0], err = x.writeFile(name, body)
	}
	if err == nil {
		x.reply(http.StatusOK, files)
	}
	return err
}

func (x *exchange) unpackedBody() (io.Reader, error) {
	switch encoding := strings.ToLower(x.r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
		return x, nil
	case "gzip":
		body, err := gzip.NewReader(bufio.NewReaderSize(x, 64<<10))
		if err != nil {
			return nil, invalid("the body is not gzip: %s", err)
		}
		return body, nil
	default:
		return nil, invalid("the encoding %.32q is not supported; use gzip or none", encoding)
	}
}

// writeParts writes each part named "file", in turn. A failure leaves those before it written.
func (x *exchange) writeParts(name string, parts *multipart.Reader) (files []written, err error) {
	for range maxUploads + 1 {
		part, err := parts.NextRawPart()
		switch {
		case err == io.EOF && files != nil: //nolint:errorlint // it wraps io.EOF when the body is cut short
			return files, nil
		case err == io.EOF: //nolint:errorlint // as above
			return nil, invalid(`the form has no field named "file"`)
		case err != nil:
			return nil, invalid("the form cannot be read: %.200s", err)
		case part.FormName() != "file":
			continue
		case name != "" && files != nil:
			return nil, invalid("the query's path names one file, and the form has more")
		case len(files) == maxUploads:
			continue
		}
		file, err := x.writeFile(cmp.Or(name, pathOf(part)), part)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return nil, invalid("the form is over the limit of %d parts", maxUploads)
}

// pathOf returns a part's file name with its folders, which Part.FileName drops, and without the escapes that fetch adds.
func pathOf(part *multipart.Part) string {
	_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
	return strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r").Replace(parameters["filename"])
}

func (x *exchange) writeFile(name string, data io.Reader) (written, error) {
	if name == "" {
		return written{}, invalid("the file needs a path")
	}
	op := guest.Op{Name: ops.FileWrite, Path: name, Metadata: map[string]string{}}
	for header, values := range x.r.Header {
		if key, ok := strings.CutPrefix(strings.ToLower(header), "x-metadata-"); ok && key != "" {
			op.Metadata[key] = values[0]
		}
	}
	e, err := x.feed(op, data)
	if err != nil {
		return written{}, err
	} else if e.Entry == nil {
		return written{}, errNonsense
	}
	return written{path.Base(e.Entry.Path), "file", e.Entry.Path, e.Entry.Metadata}, nil
}

// skipBody reads on for a moment, since a client that is cut off while it sends reports that in place of the error.
func (x *exchange) skipBody() {
	if x.r.ContentLength != 0 {
		_ = x.control.SetReadDeadline(time.Now().Add(2 * time.Second))
		_, err := io.Copy(io.Discard, x.r.Body)
		if err == nil {
			_ = x.control.SetReadDeadline(time.Time{})
		}
	}
}
