package envd

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"mime"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/sandbox/guest/ops"
)

func (x *exchange) serveFiles() {
	err := x.checkUser()
	switch {
	case err != nil:
	case x.r.Method == http.MethodGet:
		err = x.download()
	case x.r.Method == http.MethodPost:
		err = x.upload()
	default:
		x.w.Header().Set("Allow", "GET, POST")
		err = fromStatus(http.StatusMethodNotAllowed, "a file is read with GET, and written with POST")
	}
	if err != nil {
		x.skipBody()
		x.fail(err)
	}
}

func (x *exchange) download() error {
	op := guest.Op{Name: ops.FileRead, Path: x.r.URL.Query().Get("path")}
	if op.Path == "" {
		return invalid("the query needs a path")
	}
	var partial bool
	op.Offset, op.Length, partial = x.wantedRange()
	call, err := x.open(op)
	if err != nil {
		return err
	}
	defer call.close()
	first, err := call.Next()
	if errors.Is(err, io.EOF) || err == nil && (first.Entry == nil || first.Span == nil) {
		return errNonsense
	} else if err != nil {
		return err
	}
	header, span, status := x.w.Header(), *first.Span, http.StatusOK
	if partial && span.Length <= 0 {
		header.Set("Content-Range", fmt.Sprint("bytes */", first.Entry.Size))
		return fromStatus(http.StatusRequestedRangeNotSatisfiable, "the range begins after the end of the file")
	} else if partial {
		header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", span.Offset, span.Offset+span.Length-1, first.Entry.Size))
		status = http.StatusPartialContent
	}
	// The sandbox chose these bytes, and a browser must never run them as a page of this server.
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(op.Path)}))
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	header.Set("Accept-Ranges", "bytes")
	if err := x.sendFile(call, status, span.Length); err != nil {
		panic(http.ErrAbortHandler) // the status has gone, so only a broken connection says that the file is not whole
	}
	return nil
}

// sendFile compresses only for a client that accepts nothing but gzip, as the SDKs do when asked to.
// Others list it by habit, and would get a large file several times slower.
func (x *exchange) sendFile(call openCall, status int, length int64) error {
	to, finish := io.Writer(x), func() error { return nil }
	if x.r.Header.Get("Accept-Encoding") == "gzip" && status == http.StatusOK {
		x.w.Header().Set("Content-Encoding", "gzip")
		packer, _ := gzip.NewWriterLevel(x, gzip.BestSpeed)
		to, finish = packer, packer.Close
	} else if length >= 0 {
		x.w.Header().Set("Content-Length", strconv.FormatInt(length, 10))
	}
	x.w.WriteHeader(status)
	var sent int64
	err := call.each(func(e ops.Event) error {
		n, err := to.Write(e.Data)
		sent += int64(n)
		return err
	})
	if err != nil {
		return err
	} else if length >= 0 && sent != length { // the file has shrunk
		return io.ErrUnexpectedEOF
	}
	return finish()
}

// wantedRange returns one range of bytes, as an op takes it. HTTP lets a server ignore any other Range and send the whole file.
func (x *exchange) wantedRange() (offset, length int64, ok bool) {
	spec, inBytes := strings.CutPrefix(x.r.Header.Get("Range"), "bytes=")
	from, to, hasDash := strings.Cut(spec, "-")
	first, badFirst := strconv.ParseUint(from, 10, 62)
	last, badLast := strconv.ParseUint(to, 10, 62)
	switch {
	case !inBytes || !hasDash || x.r.Header.Get("If-Range") != "":
	case from == "" && badLast == nil && last > 0:
		return -int64(last), 0, true
	case badFirst == nil && to == "":
		return int64(first), math.MaxInt64, true
	case badFirst == nil && badLast == nil && first <= last:
		return int64(first), int64(last-first) + 1, true
	}
	return 0, 0, false
}
