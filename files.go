package cordon

import (
	"context"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const fileService = "/filesystem.Filesystem/"

// FileInfo describes a file in a sandbox. For a link that leads somewhere, Mode is that of its target.
type FileInfo struct {
	Path         string
	Mode         fs.FileMode
	Size         int64
	Modified     time.Time
	Owner, Group string
	Target       string // of a link
}

type fileEntry struct {
	Path, Type, Owner, Group, SymlinkTarget string
	Size                                    int64 `json:",string"`
	Mode                                    fs.FileMode
	ModifiedTime                            time.Time
}

func (e fileEntry) info() FileInfo {
	switch e.Type {
	case "FILE_TYPE_FILE":
	case "FILE_TYPE_DIRECTORY":
		e.Mode |= fs.ModeDir
	case "FILE_TYPE_SYMLINK":
		e.Mode |= fs.ModeSymlink
	default:
		e.Mode |= fs.ModeIrregular
	}
	return FileInfo{e.Path, e.Mode, e.Size, e.ModifiedTime, e.Owner, e.Group, e.SymlinkTarget}
}

func (s *Sandbox) transfer(ctx context.Context, method, path string, body any) (io.ReadCloser, error) {
	if err := needText(nil, path); err != nil {
		return nil, err
	}
	return s.inside(ctx, method, "/files?path="+url.QueryEscape(path), body, http.Header{"Content-Type": {"application/octet-stream"}})
}

// OpenFile streams a file's bytes. Here and below, a relative path starts at the sandbox's home.
func (s *Sandbox) OpenFile(ctx context.Context, path string) (io.ReadCloser, error) {
	return s.transfer(ctx, http.MethodGet, path, nil)
}

// WriteFile creates or replaces a file, and the folders above it. Unless all of data arrives, the old file stays.
func (s *Sandbox) WriteFile(ctx context.Context, path string, data io.Reader) error {
	answer, err := s.transfer(ctx, http.MethodPost, path, io.NopCloser(data)) // the caller's to close
	if err != nil {
		return err
	}
	return readAnswer(answer, "write "+path, nil)
}

// CreateFile is WriteFile for a caller that writes. The file is there once Close has succeeded. To give up, end ctx.
func (s *Sandbox) CreateFile(ctx context.Context, path string) io.WriteCloser {
	from, to := io.Pipe()
	w := &fileWriter{PipeWriter: to, ctx: ctx, sent: make(chan struct{})}
	stop := context.AfterFunc(ctx, func() { to.CloseWithError(ctx.Err()) })
	go func() {
		defer close(w.sent)
		defer stop()
		w.err = s.WriteFile(ctx, path, from)
		from.CloseWithError(w.err)
	}()
	return w
}

type fileWriter struct {
	*io.PipeWriter
	ctx  context.Context
	sent chan struct{}
	err  error // set before sent is closed
}

func (w *fileWriter) Close() error {
	w.CloseWithError(w.ctx.Err()) // so that a Close just after a cancel does not complete the file
	<-w.sent
	return w.err
}

func (s *Sandbox) onPath(ctx context.Context, method, path string, out any) error {
	if err := needText(nil, path); err != nil {
		return err
	}
	return s.rpc(ctx, fileService+method, map[string]string{"path": path}, out)
}

// Stat describes a file.
func (s *Sandbox) Stat(ctx context.Context, path string) (FileInfo, error) {
	var answer struct{ Entry fileEntry }
	if err := s.onPath(ctx, "Stat", path, &answer); err != nil {
		return FileInfo{}, err
	}
	return answer.Entry.info(), nil
}

// ReadDir describes what is in a folder, by name.
func (s *Sandbox) ReadDir(ctx context.Context, path string) (list []FileInfo, err error) {
	var answer struct{ Entries []fileEntry }
	err = s.onPath(ctx, "ListDir", path, &answer)
	for _, e := range answer.Entries {
		list = append(list, e.info())
	}
	return list, err
}

// MakeDir creates a folder, and those above it. If it is there, the error is fs.ErrExist.
func (s *Sandbox) MakeDir(ctx context.Context, path string) error {
	return s.onPath(ctx, "MakeDir", path, nil)
}

// Remove removes a file, or a folder with all in it. It is no error if there is none.
func (s *Sandbox) Remove(ctx context.Context, path string) error {
	return s.onPath(ctx, "Remove", path, nil)
}

// Move renames a file or a folder.
func (s *Sandbox) Move(ctx context.Context, from, to string) error {
	if err := needText(nil, from, to); err != nil {
		return err
	}
	return s.rpc(ctx, fileService+"Move", map[string]string{"source": from, "destination": to}, nil)
}

// A FileEvent is a change that a Watcher saw.
type FileEvent struct {
	Name string // from the watched folder
	Type string // create, write, remove, rename or chmod
}

// A Watcher reports the changes in a folder.
type Watcher struct{ messages stream }

// Watch sees every change from its return until ctx ends or the Watcher is closed.
func (s *Sandbox) Watch(ctx context.Context, path string, recursive bool) (*Watcher, error) {
	if err := needText(nil, path); err != nil {
		return nil, err
	}
	messages, err := s.openStream(ctx, fileService+"WatchDir", 0, map[string]any{"path": path, "recursive": recursive}, new(struct{}))
	if err != nil {
		return nil, err
	}
	return &Watcher{messages}, nil
}

// Next waits for a change.
func (w *Watcher) Next() (FileEvent, error) {
	for {
		var m struct{ Filesystem *FileEvent }
		if err := w.messages.next(&m); err != nil {
			return FileEvent{}, err
		} else if e := m.Filesystem; e != nil { // otherwise it only keeps the connection alive
			return FileEvent{e.Name, strings.ToLower(strings.TrimPrefix(e.Type, "EVENT_TYPE_"))}, nil
		}
	}
}

// Close stops watching, and ends a Next that waits.
func (w *Watcher) Close() error { return w.messages.Close() }
