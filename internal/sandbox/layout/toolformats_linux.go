package layout

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
)

// A table is a file of settings, or a section of one.
type table = map[string]any

type settingsFormat int

const (
	npmFormat  settingsFormat = iota // name=value
	yarnFormat                       // name value
	pipFormat                        // sections, and values that go on over indented lines
	tomlFormat
	yamlFormat
)

func (f settingsFormat) decode(data []byte) (settings table, err error) {
	switch f {
	case tomlFormat:
		err = toml.Unmarshal(data, &settings)
	case yamlFormat:
		err = yaml.Unmarshal(data, &settings)
	default:
		settings = f.decodeLines(strings.TrimPrefix(string(data), "\ufeff"))
	}
	return settings, err
}

// decodeLines keeps each value as it is spelled, with its quotes.
func (f settingsFormat) decodeLines(text string) table {
	top := table{}
	section, last := top, ""
	separators := map[settingsFormat]string{npmFormat: "=", yarnFormat: " \t", pipFormat: "=:"}[f]
	for raw := range strings.Lines(text) {
		line := strings.TrimSpace(raw)
		name, value := line, "true"
		if i := strings.IndexAny(line, separators); i >= 0 {
			name, value = strings.TrimSpace(line[:i]), strings.TrimSpace(line[i+1:])
		}
		switch {
		case line == "" || line[0] == '#' || line[0] == ';':
		case f == pipFormat && last != "" && (raw[0] == ' ' || raw[0] == '\t'):
			section[last] = fmt.Sprint(section[last], "\n    ", line)
		case line[0] == '[':
			section, last = table{}, ""
			top[strings.Trim(line, "[]")] = section
		case strings.HasSuffix(name, "[]"):
			earlier, _ := section[name].([]any)
			section[name] = append(earlier, value)
		default:
			section[name], last = value, name
		}
	}
	return top
}

func (f settingsFormat) encode(settings table) ([]byte, error) {
	switch f {
	case tomlFormat:
		return toml.Marshal(settings)
	case yamlFormat:
		return yaml.Marshal(settings)
	}
	separator := "="
	if f == yarnFormat {
		separator = " "
	}
	var lines, sections []byte
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		switch value := settings[name].(type) {
		case table:
			inner, _ := f.encode(value)
			sections = fmt.Appendf(sections, "[%s]\n%s", name, inner)
		case []any:
			for _, each := range value {
				lines = fmt.Append(lines, name, separator, each, "\n")
			}
		default:
			lines = fmt.Append(lines, name, separator, value, "\n")
		}
	}
	return append(lines, sections...), nil
}

// overlay puts the settings of over in place of those in under.
func overlay(under, over table) {
	for name, value := range over {
		inner, isTable := value.(table)
		if earlier, ok := under[name].(table); ok && isTable {
			overlay(earlier, inner)
		} else {
			under[name] = value
		}
	}
}
