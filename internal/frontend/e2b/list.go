package e2b

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/runs/fleet"
)

const maxPage = 100

// An info describes a sandbox.
type info struct {
	identity
	Metadata  map[string]string `json:"metadata"`
	Started   time.Time         `json:"startedAt"`
	End       time.Time         `json:"endAt"`
	State     string            `json:"state"`
	CPUs      int               `json:"cpuCount"`
	MemoryMB  int64             `json:"memoryMB"`
	DiskMB    int64             `json:"diskSizeMB"`
	Internet  bool              `json:"allowInternetAccess"`
	Volumes   []struct{}        `json:"volumeMounts"`
	Network   networkInfo       `json:"network"`
	Lifecycle lifecycle         `json:"lifecycle"`
}

type networkInfo struct {
	AllowOut []string `json:"allowOut,omitempty"`
	DenyOut  []string `json:"denyOut,omitempty"`
	Public   bool     `json:"allowPublicTraffic"`
	MaskHost string   `json:"maskRequestHost,omitempty"`
}

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func stateOf(s fleet.Status) string {
	if s.State == fleet.StatePaused {
		return "paused"
	}
	return "running"
}

func processors(size fleet.Size) int { return cmp.Or(int(size.CPU+999)/1000, runtime.NumCPU()) }

func (x *Request) info(s fleet.Status) info {
	size, n := x.Sandboxes.SizeHere(s.Size), s.Settings.Network
	i := info{
		identity: x.identity(s), Metadata: s.Settings.Metadata, Started: s.Opened, End: cmp.Or(s.Expires, s.Opened.Add(fleet.MaxSandboxLease)), State: stateOf(s),
		CPUs: processors(size), MemoryMB: size.Memory >> 20, DiskMB: size.Disk >> 20, Internet: !n.Offline, Volumes: []struct{}{},
		Network: networkInfo{n.Allow, n.Deny, n.Public, n.MaskHost}, Lifecycle: lifecycle{"kill", s.Settings.AutoResume},
	}
	if s.Settings.AutoPause {
		i.Lifecycle.OnTimeout = "pause"
	}
	if i.Metadata == nil {
		i.Metadata = map[string]string{}
	}
	return i
}

func (x *Request) get() error {
	s, err := x.Sandboxes.Get(x.by, x.id)
	if err != nil {
		return err
	}
	return x.reply(http.StatusOK, x.info(s))
}

// filter reads which sandboxes a query asks for.
func filter(query url.Values) (func(fleet.Status) bool, error) {
	pairs, err := url.ParseQuery(query.Get("metadata"))
	if err != nil {
		return nil, invalid("metadata must be encoded as a query is")
	}
	metadata := map[string]string{}
	for name := range pairs { // the SDKs escape each part twice
		plainName, nameErr := url.PathUnescape(name)
		value, valueErr := url.PathUnescape(pairs.Get(name))
		if nameErr != nil || valueErr != nil {
			return nil, invalid("each name and value in metadata must be escaped")
		}
		metadata[plainName] = value
	}
	states := strings.FieldsFunc(strings.Join(query["state"], ","), func(r rune) bool { return r == ',' })
	if slices.ContainsFunc(states, func(state string) bool { return state != "running" && state != "paused" }) {
		return nil, invalid("state must be running or paused")
	}
	var after time.Time
	if text := query.Get("startedAfter"); text != "" && after.UnmarshalText([]byte(text)) != nil {
		return nil, invalid("startedAfter must be an RFC 3339 time")
	}
	return func(s fleet.Status) bool {
		for name, value := range metadata {
			if own, has := s.Settings.Metadata[name]; !has || own != value {
				return false
			}
		}
		template := query.Get("template")
		return (len(states) == 0 || slices.Contains(states, stateOf(s))) && !s.Opened.Before(after) &&
			(template == "" || template == cmp.Or(s.Template, fleet.BaseTemplate) || template == s.Of)
	}, nil
}

func (x *Request) list() error {
	wanted, err := filter(x.r.URL.Query())
	if err != nil {
		return err
	}
	all, err := x.Sandboxes.List(x.by)
	if err != nil {
		return err
	} else if all, err = x.page(slices.DeleteFunc(all, func(s fleet.Status) bool { return !wanted(s) })); err != nil {
		return err
	}
	infos := []info{}
	for _, s := range all {
		infos = append(infos, x.info(s))
	}
	return x.reply(http.StatusOK, infos)
}

// page returns the part of a list that the query asks for, the newest first by default. Its
// cursor is a place in that order, so a sandbox that comes or goes meanwhile shifts no other.
func (x *Request) page(all []fleet.Status) ([]fleet.Status, error) {
	query, direction := x.r.URL.Query(), -1
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPage)))
	if err != nil || limit < 1 || limit > maxPage {
		return nil, invalid("limit must be from 1 to %d", maxPage)
	} else if order := query.Get("order"); order == "asc" {
		direction = 1
	} else if order != "" && order != "desc" {
		return nil, invalid("order must be asc or desc")
	}
	place := func(s fleet.Status) string { return fmt.Sprintf("%020d-%s", s.Opened.UnixNano(), s.ID) }
	slices.SortFunc(all, func(a, b fleet.Status) int {
		return direction * cmp.Or(a.Opened.Compare(b.Opened), strings.Compare(a.ID, b.ID))
	})
	if last := query.Get("nextToken"); last != "" {
		all = slices.DeleteFunc(all, func(s fleet.Status) bool { return direction*strings.Compare(place(s), last) <= 0 })
	}
	if len(all) > limit {
		all = all[:limit]
		x.w.Header().Set("X-Next-Token", place(all[limit-1]))
	}
	return all, nil
}

type metric struct {
	Time      time.Time `json:"timestamp"`
	Unix      int64     `json:"timestampUnix"`
	CPUs      int       `json:"cpuCount"`
	CPUShare  float64   `json:"cpuUsedPct"`
	Memory    int64     `json:"memUsed"`
	MemoryMax int64     `json:"memTotal"`
	Cache     int64     `json:"memCache"` // the host's, which no sandbox is charged for
	Disk      int64     `json:"diskUsed"`
	DiskMax   int64     `json:"diskTotal"`
}

func (x *Request) metrics() error {
	query := x.r.URL.Query()
	start, startErr := strconv.ParseInt(cmp.Or(query.Get("start"), "0"), 10, 64)
	end, endErr := strconv.ParseInt(cmp.Or(query.Get("end"), "0"), 10, 64)
	if startErr != nil || endErr != nil {
		return invalid("start and end must be seconds of Unix time")
	}
	return x.with(func(b *fleet.Sandbox) error {
		samples, disk, err := b.Usage(x.by)
		if err != nil {
			return err
		}
		size, all := x.Sandboxes.SizeHere(b.Status().Size), []metric{}
		for _, s := range samples {
			if at, cpus := s.Time.Unix(), processors(size); at >= start && (end == 0 || at <= end) {
				all = append(all, metric{s.Time.UTC(), at, cpus, min(100, 100*s.Processors/float64(cpus)), s.Memory, size.Memory, 0, disk, size.Disk})
			}
		}
		return x.reply(http.StatusOK, all)
	})
}
