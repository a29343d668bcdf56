package agents

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/cordon-run/cordon/internal/base/jsonc"
)

// A document is the content of a settings file in JSON or TOML, or a table in one.
type document = map[string]any

// decode returns an empty document for an empty file, and for a malformed one, of which it reports false.
func decode(name string, data []byte) (doc document, ok bool) {
	var err error
	switch {
	case len(bytes.TrimSpace(data)) == 0:
	case filepath.Ext(name) == ".toml":
		err = toml.Unmarshal(data, &doc)
	default:
		decoder := json.NewDecoder(bytes.NewReader(jsonc.Plain(strings.TrimPrefix(string(data), "\ufeff"))))
		decoder.UseNumber()
		err = decoder.Decode(&doc)
	}
	if err != nil || doc == nil {
		return document{}, err == nil
	}
	return doc, true
}

func encode(name string, doc document) []byte {
	var out bytes.Buffer
	if filepath.Ext(name) == ".toml" {
		_ = toml.NewEncoder(&out).Encode(doc) // it holds only what was decoded, and plain values
		return out.Bytes()
	}
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(doc) // likewise
	return out.Bytes()
}

func table(doc document, key string) document {
	inner, _ := doc[key].(document)
	return inner
}

func put(doc document, value any, keys ...string) {
	for _, key := range keys[:len(keys)-1] {
		if table(doc, key) == nil {
			doc[key] = document{}
		}
		doc = table(doc, key)
	}
	doc[keys[len(keys)-1]] = value
}

// Broken reports whether a run has left an agent's settings file that the agent cannot read.
func Broken(name string, data []byte) bool {
	if owner(name) == nil {
		return false
	}
	_, ok := decode(name, data)
	return !ok
}

// Merge joins what a run and the host have each changed in base, and reports false if it cannot. Settings
// are joined by key, and the host wins where both changed one. byLines joins text, or fails.
func Merge(name string, base, run, host []byte, byLines func(base, ours, theirs []byte) ([]byte, error)) ([]byte, bool) {
	text, err := byLines(base, run, host)
	if !slices.Contains([]string{".json", ".jsonc", ".toml"}, filepath.Ext(name)) {
		if added, ok := bytes.CutPrefix(run, base); err != nil && ok && filepath.Ext(name) == ".md" { // both added at the end
			return slices.Concat(bytes.TrimSuffix(host, []byte("\n")), []byte("\n"), added), true
		}
		return text, err == nil
	}
	var docs [3]document
	for i, data := range [][]byte{base, run, host} {
		doc, ok := decode(name, data)
		if !ok {
			return nil, false
		}
		docs[i] = doc
	}
	merged, _ := mergeValue("", docs[0], docs[1], docs[2]).(document)
	if doc, ok := decode(name, text); err == nil && ok && reflect.DeepEqual(doc, merged) {
		return text, true // with its comments and its order
	}
	// In opencode's permissions the last rule wins, and encoding would sort them.
	return encode(name, merged), !strings.HasPrefix(name, ".config/opencode/") || merged["permission"] == nil && merged["agent"] == nil
}

// mergeValue takes nil for a value that is not there.
func mergeValue(key string, base, run, host any) any {
	if reflect.DeepEqual(base, host) {
		return run
	} else if reflect.DeepEqual(base, run) {
		return host
	}
	runTable, isTable := run.(document)
	if hostTable, both := host.(document); isTable && (both || host == nil && !isServer(runTable)) {
		baseTable, _ := base.(document)
		merged := document{}
		for _, side := range []document{runTable, hostTable} {
			for key := range side {
				value := mergeValue(key, baseTable[key], runTable[key], hostTable[key])
				if old, was := side[key]; value != nil || was && old == nil {
					merged[key] = value
				}
			}
		}
		return merged
	}
	runList, isList := run.([]any)
	hostList, both := host.([]any)
	if !isList || !both && host != nil || slices.Contains(commandKeys, key) { // a command line is no set
		return host
	}
	baseList, _ := base.([]any)
	merged := slices.DeleteFunc(append([]any{}, hostList...), func(item any) bool { return has(baseList, item) && !has(runList, item) })
	for _, item := range runList {
		if !has(baseList, item) && !has(merged, item) {
			merged = append(merged, item)
		}
	}
	return merged
}

// isServer is true of a table that makes no sense in part.
func isServer(doc document) bool { return doc["command"] != nil || doc["url"] != nil }

func has(list []any, item any) bool {
	return slices.ContainsFunc(list, func(other any) bool { return reflect.DeepEqual(item, other) })
}
