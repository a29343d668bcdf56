package envd

import (
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/sandbox/guest/ops"
)

func filesystemMethod(name string) method {
	switch name {
	case "Stat":
		return entryMethod(ops.FileStat)
	case "MakeDir":
		return entryMethod(ops.FileMakeDir)
	case "Move":
		return entryMethod(ops.FileMove)
	case "Remove":
		return emptyMethod(ops.FileRemove)
	case "ListDir":
		return unary(listDir)
	case "WatchDir":
		return serverStream(watchDir)
	case "CreateWatcher":
		return unary(createWatcher)
	case "GetWatcherEvents":
		return unary(pollWatcher)
	case "RemoveWatcher":
		return emptyMethod(ops.WatcherRemove)
	}
	return method{}
}

// A fileRequest is that of any method of the service.
type fileRequest struct {
	Path, Source, Destination string
	Depth                     uint32
	Recursive, IncludeEntry   bool
	WatcherID                 string
}

func (r fileRequest) op(name string) guest.Op {
	if name == ops.FileMove {
		return guest.Op{Name: name, Path: r.Source, To: r.Destination}
	}
	return guest.Op{Name: name, Path: r.Path, Depth: int(r.Depth), Recursive: r.Recursive, Entries: r.IncludeEntry, Watcher: r.WatcherID}
}

type entry struct {
	Name          string            `json:"name"`
	Type          string            `json:"type,omitempty"`
	Path          string            `json:"path"`
	Size          int64             `json:"size,string"`
	Mode          fs.FileMode       `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

func translateEntry(event ops.Event) (any, error) {
	e := event.Entry
	if e == nil {
		return nil, errNonsense
	}
	var kind string // the protocol has none for a device, a pipe or a socket
	switch e.Mode.Type() {
	case 0:
		kind = "FILE_TYPE_FILE"
	case fs.ModeDir:
		kind = "FILE_TYPE_DIRECTORY"
	case fs.ModeSymlink:
		kind = "FILE_TYPE_SYMLINK"
	}
	return entry{path.Base(e.Path), kind, e.Path, e.Size, e.Mode.Perm(), e.Mode.String(), e.Owner, e.Group, e.Modified, e.Target, e.Metadata}, nil
}

func entryMethod(op string) method {
	return unary(func(x *exchange, r fileRequest) (any, error) {
		event, err := x.do(r.op(op))
		if err != nil {
			return nil, err
		}
		described, err := translateEntry(event)
		return map[string]any{"entry": described}, err
	})
}

func emptyMethod(op string) method {
	return unary(func(x *exchange, r fileRequest) (any, error) {
		_, err := x.do(r.op(op))
		return empty{}, err
	})
}

func listDir(x *exchange, r fileRequest) (any, error) {
	return x.list(r.op(ops.FileList), "entries", translateEntry)
}

func translateChange(e ops.Event) (any, error) {
	if e.Change == nil {
		return nil, errNonsense
	}
	change := map[string]any{"name": e.Change.Name, "type": "EVENT_TYPE_" + strings.ToUpper(e.Change.Type)}
	if described, err := translateEntry(ops.Event{Entry: e.Change.Entry}); err == nil {
		change["entry"] = described
	}
	return change, nil
}

func watchDir(x *exchange, r fileRequest) error {
	return x.timed(func() error {
		return x.relay(r.op(ops.FileWatch), map[string]empty{"keepalive": {}}, func(e ops.Event) (any, error) {
			if e.Change == nil {
				return map[string]empty{"start": {}}, nil
			}
			change, err := translateChange(e)
			return map[string]any{"filesystem": change}, err
		})
	})
}

func createWatcher(x *exchange, r fileRequest) (any, error) {
	e, err := x.do(r.op(ops.WatcherCreate))
	return map[string]string{"watcherId": e.Watcher}, err
}

func pollWatcher(x *exchange, r fileRequest) (any, error) {
	return x.list(r.op(ops.WatcherPoll), "events", translateChange)
}
