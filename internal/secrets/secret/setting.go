package secret

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/base/textenc"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

const maxSettings = 4 << 20

func (o Options) settingsFile(from contract.SecretSource) string {
	path, _ := from.Setting()
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(o.Home, rest)
	}
	return path
}

// SettingsFiles lists the files of a contract's setting: sources. A run may have a copy of one, which gets the placeholder.
func SettingsFiles(c *contract.Contract, o Options) (files []File) {
	for _, secret := range Listed(c) {
		if secret.From.Kind == contract.FromSetting {
			files = append(files, File{Name: secret.Name, Path: o.settingsFile(secret.From)})
		}
	}
	return files
}

// readSetting returns the string under a dotted key of a JSON file.
func (o Options) readSetting(from contract.SecretSource) ([]byte, *stamp, error) {
	_, key := from.Setting()
	raw, file, err := readFile(o.settingsFile(from), maxSettings)
	if err != nil {
		return nil, nil, err
	}
	var value any
	if text, err := textenc.Text(raw); err != nil || json.Unmarshal([]byte(text), &value) != nil { // its error may quote the file
		return nil, nil, errors.New("the file is not JSON")
	}
	for name := range strings.SplitSeq(key, ".") {
		object, _ := value.(map[string]any)
		value = object[name]
	}
	text, ok := value.(string)
	if !ok {
		return nil, nil, errors.New("the file has no text under that key")
	}
	return []byte(text), file, nil
}
