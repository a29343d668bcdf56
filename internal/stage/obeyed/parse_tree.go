package obeyed

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxYAMLNodes bounds a walk, as aliases can make a small file stand for a huge one.
const maxYAMLNodes = 50_000

// parseYAML returns the strings of a YAML file, up to a document that is malformed.
func parseYAML(data []byte) []setting {
	var w yamlWalker
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return w.settings
		} else if err != nil { // JSON has escapes that YAML 1.1 lacks
			return append(w.settings, parseJSON(data)...)
		}
		w.walk(document.Content[0], "", 0)
	}
}

type yamlWalker struct {
	nodes    int
	settings []setting
}

func (w *yamlWalker) walk(node *yaml.Node, key string, depth int) {
	w.nodes++
	if depth > maxTreeDepth || len(key) > maxKeySize || w.nodes > maxYAMLNodes {
		return
	}
	switch node.Kind {
	case yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			inner := key
			if pair[0].Tag != "!!merge" {
				inner = joinKey(key, pair[0].Value)
			}
			w.walk(pair[1], inner, depth+1)
		}
	case yaml.SequenceNode:
		for _, item := range node.Content {
			w.walk(item, key, depth+1)
		}
	case yaml.AliasNode:
		w.walk(node.Alias, key, depth+1)
	default:
		if node.Style != 0 || !slices.Contains([]string{"!!null", "!!bool", "!!int", "!!float"}, node.Tag) {
			w.settings = append(w.settings, setting{key, strings.TrimSuffix(node.Value, "\n")})
		}
	}
}

// parseYAMLOrTOML reads a file of either kind. JSON counts as YAML once its lines of comment are gone.
func parseYAMLOrTOML(data []byte) []setting {
	return append(parseYAML(withoutCommentLines(data)), parseTOML(data)...)
}

// parseJSON returns the strings of a JSON file, or nothing if it is malformed.
func parseJSON(data []byte) []setting {
	var tree any
	if json.Unmarshal(withoutCommentLines(data), &tree) != nil {
		return nil
	}
	return appendJSON(nil, tree, "")
}

func appendJSON(settings []setting, tree any, key string) []setting {
	if len(key) > maxKeySize {
		return settings
	}
	switch node := tree.(type) {
	case string:
		settings = append(settings, setting{key, node})
	case []any:
		for _, item := range node {
			settings = appendJSON(settings, item, key)
		}
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(node)) {
			settings = appendJSON(settings, node[name], joinKey(key, name))
		}
	}
	return settings
}

func withoutCommentLines(data []byte) (kept []byte) {
	for line := range bytes.Lines(data) {
		if !bytes.HasPrefix(bytes.TrimSpace(line), []byte("//")) {
			kept = append(kept, line...)
		}
	}
	return kept
}

func joinKey(key, name string) string {
	if key == "" {
		return name
	}
	return key + "." + name
}
