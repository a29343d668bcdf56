package server

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
)

// A family is one metric, in Prometheus's text format. Its client library is not used, because
// that sets itself up as the program loads, which would add a millisecond to every run's start.
type family struct {
	name, help, kind string
	bounds           []float64 // of a histogram's buckets

	mu     sync.Mutex
	series map[string]*series // by labels, as they are written
}

type series struct {
	sum     float64
	buckets []uint64 // each counts those before it too
}

func counter(name, help string) *family { return &family{name: name, help: help, kind: "counter"} }

func histogram(name, help string, bounds ...float64) *family {
	return &family{name: name, help: help, kind: "histogram", bounds: append(bounds, math.Inf(1))}
}

func gauge(name, help string, value float64) *family {
	f := &family{name: name, help: help, kind: "gauge"}
	f.add(value)
	return f
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// add takes labels as names and values by turns.
func (f *family) add(value float64, labels ...string) {
	var key strings.Builder
	for pair := range slices.Chunk(labels, 2) {
		key.WriteString("," + pair[0] + `="` + labelEscapes.Replace(pair[1]) + `"`)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.series[key.String()]
	if s == nil {
		s = (&series{buckets: make([]uint64, len(f.bounds))})
		if f.series == nil {
			f.series = map[string]*series{}
		}
		f.series[key.String()] = s
	}
	s.sum += value
	for i, bound := range f.bounds {
		if value <= bound {
			s.buckets[i]++
		}
	}
}

func (f *family) appendTo(text []byte) []byte {
	line := func(suffix, labels string, value any) {
		if labels != "" {
			labels = "{" + labels[1:] + "}"
		}
		text = fmt.Appendf(text, "%s%s%s %v\n", f.name, suffix, labels, value)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	text = fmt.Appendf(text, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", f.name, f.help, f.kind)
	for _, labels := range slices.Sorted(maps.Keys(f.series)) {
		s := f.series[labels]
		if f.bounds == nil {
			line("", labels, s.sum)
			continue
		}
		for i, bound := range f.bounds {
			line("_bucket", fmt.Sprintf(`%s,le="%v"`, labels, bound), s.buckets[i])
		}
		line("_sum", labels, s.sum)
		line("_count", labels, s.buckets[len(s.buckets)-1])
	}
	return text
}
