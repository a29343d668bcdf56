package layout

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// A toolFile is where a package manager keeps the user's settings.
type toolFile struct {
	name     string // inside, from the home folder
	path     string // outside
	format   settingsFormat
	settings table // those that a run gets
}

func (h Host) toolFiles() []toolFile {
	cargo := cmp.Or(h.Get("CARGO_HOME"), h.Home+"/.cargo") + "/config"
	if !exists(cargo) {
		cargo += ".toml"
	}
	return []toolFile{
		{name: ".npmrc", path: cmp.Or(h.Get("NPM_CONFIG_USERCONFIG"), h.Get("npm_config_userconfig"), h.Home+"/.npmrc"), format: npmFormat},
		{name: ".config/pnpm/rc", path: h.configDir() + "/pnpm/rc", format: npmFormat},
		{name: ".config/pnpm/config.yaml", path: h.configDir() + "/pnpm/config.yaml", format: yamlFormat},
		{name: ".yarnrc", path: h.Home + "/.yarnrc", format: yarnFormat},
		{name: ".yarnrc.yml", path: h.Home + "/.yarnrc.yml", format: yamlFormat},
		{name: ".bunfig.toml", path: h.Home + "/.bunfig.toml", format: tomlFormat},
		{name: ".pip/pip.conf", path: h.Home + "/.pip/pip.conf", format: pipFormat},
		{name: ".config/pip/pip.conf", path: cmp.Or(h.Get("PIP_CONFIG_FILE"), h.configDir()+"/pip/pip.conf"), format: pipFormat},
		{name: ".config/uv/uv.toml", path: cmp.Or(h.Get("UV_CONFIG_FILE"), h.configDir()+"/uv/uv.toml"), format: tomlFormat},
		{name: ".cargo/config.toml", path: cargo, format: tomlFormat},
	}
}

// AddToolSettings takes the variables and files with which the user tunes build tools and package managers.
// It is for the user's own commands, and not for a verifier or a target, which those could lead to run
// the workspace's code. It comes before AddHome, which puts the files in place.
func (l *Layout) AddToolSettings() {
	l.addToolVariables()
	for _, file := range l.in.Host.toolFiles() {
		data := l.readSettings(file.path)
		if len(data) == 0 || l.isCopied(filepath.Join(l.in.Host.Home, file.name)) || l.covering(filepath.Join(l.Home, file.name)) != nil {
			continue
		}
		settings, err := file.format.decode(data)
		if err != nil { // the error may quote a credential
			l.addGap(file.path+" is left out, as it is not valid", false)
			continue
		}
		s := sifter{l: l, from: file.path}
		file.settings = s.table(settings)
		dropLostSources(file.settings)
		s.report()
		if len(file.settings) > 0 {
			l.toolFiles = append(l.toolFiles, file)
		}
	}
}

// dropLostSources keeps Cargo from failing at a replacement whose address was left out.
func dropLostSources(settings table) {
	sources, _ := settings["source"].(table)
	registries, _ := settings["registries"].(table)
	for name, value := range sources {
		source, _ := value.(table)
		other, replaced := source["replace-with"].(string)
		if replaced && other != "crates-io" && sources[other] == nil && registries[other] == nil {
			delete(sources, name)
			dropLostSources(settings)
			return
		}
	}
}

// putToolFiles shows the user's settings beneath those of a seed, or of what a run has saved in the private home.
func (l *Layout) putToolFiles(home *privateHome) error {
	for _, file := range l.toolFiles {
		path := filepath.Join(l.Home, file.name)
		made := slices.IndexFunc(l.Root.Files, func(f sandbox.File) bool { return f.Path == path })
		text, _ := home.read(file.name, 64<<10)
		if made >= 0 {
			text = l.Root.Files[made].Data
		}
		over, err := file.format.decode(text)
		if err != nil { // the tool will say what is wrong with it
			continue
		}
		settings := maps.Clone(file.settings)
		overlay(settings, over)
		data, err := file.format.encode(settings)
		if err != nil {
			return fmt.Errorf("copy %s: %w", file.path, err)
		} else if made >= 0 {
			l.Root.Files[made].Data = data
		} else {
			l.putFile(path, data)
		}
		if real, _ := Follow(file.path); l.covering(real) == nil {
			l.reasons[real] = copyWhy
		}
	}
	return nil
}
