package contractfile

import (
	"embed"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

//go:embed presets/*.yaml
var presetFiles embed.FS

// Presets returns the sorted names that may follow preset: in extends, less
// those of the bases that other presets share.
func Presets() []string {
	entries, _ := presetFiles.ReadDir("presets") // it is embedded
	var names []string
	for _, entry := range entries {
		if name := strings.TrimSuffix(entry.Name(), ".yaml"); !strings.HasSuffix(name, "-base") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// CheckPreset returns an *Error unless a preset has that name.
func CheckPreset(name string) error {
	_, err := presetText(name)
	return err
}

func presetText(name string) (string, error) {
	file, err := presetFiles.Open("presets/" + name + ".yaml")
	if err != nil {
		return "", problem("there is no preset "+quote(name), contract.Suggest(name, Presets()))
	}
	defer file.Close()
	return readText(file)
}

func (l *loader) loadPreset(name string) error {
	if l.Extends(name) {
		return nil
	}
	text, err := l.fetch("preset:"+name, func() (string, error) {
		if text, ok := l.presetTexts[name]; ok {
			return text, nil
		}
		return presetText(name)
	})
	if err != nil {
		return err
	}
	l.PresetSources = append(l.PresetSources, contract.Source{Path: name, Digest: contract.TextDigest(text)})
	return inFile("preset:"+name, (&file{loader: l, builtIn: true}).merge(text))
}
