package target

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// A lister shares a target's listings among its callers. One is made at a time.
type lister struct {
	base
	reconnector *reconnector
	fetch       func(context.Context, link) ([]json.RawMessage, error) // the pages
	parse       func(page json.RawMessage) ([]Definition, error)
	changes     atomic.Int64 // that the target has announced

	mu           sync.Mutex
	kept, making *listing
}

type listing struct {
	began      time.Time
	linkNumber int
	changes    int64
	done       chan struct{} // closed once the rest is set
	pages      []json.RawMessage
	tools      map[string]Definition
	err        error
}

// Tools implements Target.
func (l *lister) Tools(ctx context.Context, since time.Time) (map[string]Definition, error) {
	if now := time.Now(); since.After(now) {
		since = now
	}
	linkNumber, changes := l.reconnector.LinkNumber(), l.changes.Load()
	serves := func(s *listing) bool {
		return s != nil && !s.began.Before(since) && s.linkNumber >= linkNumber && s.changes >= changes
	}
	for {
		l.mu.Lock()
		s := l.kept
		if !serves(s) {
			if l.making == nil {
				l.making = &listing{began: time.Now(), linkNumber: l.reconnector.LinkNumber(), changes: l.changes.Load(), done: make(chan struct{})}
				go l.make(l.making, l.kept)
			}
			s = l.making
		}
		l.mu.Unlock()
		select {
		case <-s.done:
		case <-ctx.Done():
			return nil, l.conceal(ctx.Err())
		}
		if serves(s) {
			return s.tools, l.conceal(s.err)
		}
	}
}

func (l *lister) make(s, last *listing) {
	ctx, cancel := context.WithTimeout(l.reconnector.ctx, l.spec.Timeout)
	defer cancel()
	for range 2 { // the first try may only discover that the link has ended
		var k link
		if k, s.err = l.reconnector.get(ctx); s.err != nil {
			break
		}
		if s.pages, s.err = l.fetch(ctx, k); s.err == nil || k.ended() == nil {
			break
		}
	}
	switch {
	case s.err != nil:
	case last != nil && slices.EqualFunc(s.pages, last.pages, func(a, b json.RawMessage) bool { return string(a) == string(b) }):
		s.tools = last.tools
	default:
		s.tools, s.err = l.define(s.pages)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.making = nil
	if s.err == nil {
		l.kept = s
	}
	close(s.done)
}

// define keeps a definition that cannot be used as its name and its flaw, so that the others still serve.
func (l *lister) define(pages []json.RawMessage) (map[string]Definition, error) {
	tools := map[string]Definition{}
	for _, page := range pages {
		definitions, err := l.parse(page)
		if err != nil {
			return nil, fmt.Errorf("its list cannot be read: %w", err)
		}
		for _, d := range definitions {
			d.Flaw = cmp.Or(d.Flaw, flawOf(d.seal()))
			if known, twice := tools[d.Name]; twice && (known.Digest != d.Digest || known.Flaw != "") {
				d.Flaw = "the target defines it in two ways"
			}
			if d.Flaw != "" {
				d = Definition{Name: d.Name, Flaw: d.Flaw}
			}
			tools[d.Name] = d
		}
	}
	return tools, nil
}

func flawOf(err error) string {
	if err == nil {
		return ""
	} else if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Sprintf("its %s cannot be a JSON %s", cmp.Or(strings.ToLower(wrong.Field), "definition"), wrong.Value)
	}
	return "its definition cannot be read: " + err.Error()
}

// seal puts the definition in canonical form, and sets its digest.
func (d *Definition) seal() error {
	if d.Name == "" {
		return errors.New("it has no name")
	}
	all := map[string]any{"name": d.Name, "title": d.Title, "description": d.Description}
	for name, raw := range map[string]*json.RawMessage{"input": &d.Input, "output": &d.Output, "annotations": &d.Annotations} {
		if absent(*raw) {
			*raw = nil
			continue
		}
		value, err := canon.ParseLoose(*raw)
		if err != nil {
			return err
		}
		all[name], *raw = value, canon.Encode(value)
	}
	d.Digest = proof.Digest(canon.Encode(all))
	return nil
}

// known returns a tool as it was last listed, if it was.
func (l *lister) known(name string) (Definition, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.kept == nil {
		return Definition{}, false
	}
	d, ok := l.kept.tools[name]
	return d, ok
}
