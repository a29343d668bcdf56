package preset

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// uvSettings is the part of uv.toml that says where packages come from.
type uvSettings struct {
	uvIndexes
	Index []uvIndex `toml:"index,omitempty"`
	Pip   uvIndexes `toml:"pip,omitempty"`
}

type uvIndexes struct {
	URL      string   `toml:"index-url,omitempty"`
	Extra    []string `toml:"extra-index-url,omitempty"`
	Strategy string   `toml:"index-strategy,omitempty"`
}

type uvIndex struct {
	Name     string `toml:"name,omitempty"`
	URL      string `toml:"url"`
	Default  bool   `toml:"default,omitempty"`
	Explicit bool   `toml:"explicit,omitempty"`
	Format   string `toml:"format,omitempty"`
}

// askUV points uv at the user's indexes, and returns the one that replaces the public index, if any
// does. uv prints no settings, so its variables and files are read. The project's are not.
func (p *Plan) askUV() (index string, replaced bool) {
	// Each entry of a variable is URL or NAME=URL.
	for _, name := range []string{"UV_EXTRA_INDEX_URL", "UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX"} {
		var kept []string
		for entry := range strings.FieldsSeq(p.host.get(name)) {
			scheme, _, _ := strings.Cut(entry, "://")
			label := entry[:strings.IndexByte(scheme, '=')+1]
			url := p.allow(entry[len(label):], "$"+name)
			if url != "" {
				kept = append(kept, label+url)
			}
			if name == "UV_INDEX_URL" || name == "UV_DEFAULT_INDEX" {
				index, replaced = url, true
			}
		}
		if kept != nil {
			p.Env[name] = strings.Join(kept, " ")
		}
	}
	if strategy := p.host.get("UV_INDEX_STRATEGY"); strategy != "" {
		p.Env["UV_INDEX_STRATEGY"] = strategy
	}
	s, found := p.readUV()
	if !found {
		return index, replaced
	}
	keep := func(raw string, isDefault bool) string {
		url := p.allow(raw, "uv.toml")
		if isDefault && raw != "" && !replaced {
			index, replaced = url, true
		}
		return url
	}
	var indexes []uvIndex
	for _, entry := range s.Index {
		entry.URL = keep(entry.URL, entry.Default)
		if entry.URL != "" {
			indexes = append(indexes, entry)
		}
	}
	s.Index = indexes
	for _, table := range []*uvIndexes{&s.uvIndexes, &s.Pip} {
		var extra []string
		for _, raw := range table.Extra {
			extra = append(extra, strings.Fields(keep(raw, false))...)
		}
		table.URL, table.Extra = keep(table.URL, true), extra
	}
	if text, _ := toml.Marshal(s); len(strings.TrimSpace(string(text))) > 0 { // it holds only strings and booleans
		p.Seed["~/.config/uv/uv.toml"] = string(text)
	}
	return index, replaced
}

// readUV merges the user's file over the system's, as uv does.
func (p *Plan) readUV() (s uvSettings, found bool) {
	paths := []string{filepath.Join(p.host.configDir(), "uv", "uv.toml"), "/etc/xdg/uv/uv.toml", "/etc/uv/uv.toml"}
	if path := p.host.get("UV_CONFIG_FILE"); path != "" {
		paths = []string{path}
	}
	for _, path := range paths {
		var file uvSettings
		if !p.host.outside(path) {
			continue
		} else if toml.Unmarshal([]byte(read(path)), &file) != nil {
			p.unanswered("uv")
			continue
		}
		s.Index, found = append(s.Index, file.Index...), true
		s.merge(file.uvIndexes)
		s.Pip.merge(file.Pip)
	}
	return s, found
}

func (t *uvIndexes) merge(below uvIndexes) {
	t.URL, t.Extra, t.Strategy = cmp.Or(t.URL, below.URL), append(t.Extra, below.Extra...), cmp.Or(t.Strategy, below.Strategy)
}
