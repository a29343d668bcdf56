package obeyed

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
)

const (
	maxYAMLNodes    = 50_000 // aliases can make a small file stand for a huge one
	maxYAMLBrackets = 2000   // the parser's cost grows with the square of the nesting
)

// parseYAML returns the strings of a YAML file, or nothing if it is malformed.
func parseYAML(data []byte) []setting {
	if bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("- - ")) > maxYAMLBrackets {
		return nil
	}
	file, err := parser.ParseBytes(bytes.TrimPrefix(data, []byte("\ufeff")), 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil
	}
	w := yamlWalker{anchors: map[string]ast.Node{}}
	for _, document := range file.Docs {
		w.walk(document.Body, "", 0)
	}
	return w.settings
}

type yamlWalker struct {
	anchors  map[string]ast.Node
	nodes    int
	settings []setting
}

func (w *yamlWalker) walk(node ast.Node, key string, depth int) {
	w.nodes++
	if depth > maxTreeDepth || len(key) > maxKeySize || w.nodes > maxYAMLNodes {
		return
	}
	switch n := node.(type) {
	case *ast.MappingNode:
		for _, pair := range n.Values {
			w.walk(pair, key, depth)
		}
	case *ast.MappingValueNode:
		if !n.Key.IsMergeKey() {
			key = joinKey(key, n.Key.GetToken().Value)
		}
		w.walk(n.Value, key, depth+1)
	case *ast.SequenceNode:
		for _, item := range n.Values {
			w.walk(item, key, depth+1)
		}
	case *ast.AnchorNode:
		w.anchors[n.Name.GetToken().Value] = n.Value
		w.walk(n.Value, key, depth+1)
	case *ast.AliasNode:
		w.walk(w.anchors[n.Value.GetToken().Value], key, depth+1)
	case *ast.TagNode:
		w.walk(n.Value, key, depth+1)
	case *ast.LiteralNode:
		w.walk(n.Value, key, depth)
	case *ast.StringNode:
		w.settings = append(w.settings, setting{key, strings.TrimSuffix(n.Value, "\n")})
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
