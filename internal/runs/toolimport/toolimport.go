// Package toolimport drafts a contract from an MCP client's settings or from an OpenAPI document.
//
// It starts no server and writes no file: its caller asks the targets what they offer. A
// credential leaves it only in Target.Secrets, never in a text or an error. It knows
// credentials by their names and forms, so one that has neither is copied like any setting.
package toolimport

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"

	"github.com/cordon-run/cordon/internal/base/jsonc"
	"github.com/cordon-run/cordon/internal/base/textenc"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/rules/preset"
)

const (
	// MaxSize bounds a file that is imported, or that one refers to.
	MaxSize    = 32 << 20
	maxServers = 100
)

// Options say what is imported, and for whom. All paths are absolute.
type Options struct {
	File       string
	Contract   string // where the contract will lie
	SecretsDir string // the folder for credentials that the file spells out
	Dir        string // the current folder
	Host       preset.Host
	Only       []string // patterns for the names of servers, or of operations and their tags
	URL        string   // of an API, in place of the document's
	// Lookup gives the addresses of a package registry's name.
	Lookup func(name string) []netip.Addr
}

// A Plan is a contract in the making.
type Plan struct {
	Options
	Client  Client
	Targets []*Target
	Notes   []string
	// Incomplete says that something was left out, or cannot work yet. Notes say what.
	Incomplete bool

	contentNames                 map[string]map[string]bool // by section
	secretNames, toolNames, uris map[string]bool
	registries                   map[string]*preset.Plan
}

// A Target is one server or API.
type Target struct {
	Name    string
	URL     string // empty for a command
	Secrets []Secret
	// Passed gives values to variables of its reach, for as long as the import runs.
	Passed map[string]string
	// MayAskSignIn is set for a remote MCP server with no credential in the settings.
	MayAskSignIn bool

	kind       string // mcp or http
	how        fields // under the kind's key
	reach      fields
	timeout    string
	production bool
	wants      func(tool string) bool
	entries    map[string][]string // lines, by the contract's section
}

// A Secret is a credential that a target needs.
type Secret struct {
	Name string
	// File, if set, is where the caller is to keep Value, which the imported file spelled out.
	File  string
	Value *string

	variable  string
	hosts, in []string
	plainHTTP bool
}

// Read plans the targets. Those of an OpenAPI document have their tools already.
func Read(raw []byte, o Options) (*Plan, error) {
	for _, pattern := range o.Only {
		if _, err := path.Match(pattern, ""); err != nil {
			return nil, fmt.Errorf("--only %q is not a pattern", pattern)
		}
	}
	root, err := decode(o.File, raw)
	if err != nil {
		return nil, err
	}
	p := &Plan{Options: o, Client: Claude, registries: map[string]*preset.Plan{}, contentNames: map[string]map[string]bool{}}
	p.secretNames, p.toolNames, p.uris = map[string]bool{}, map[string]bool{}, map[string]bool{}
	switch {
	case root["swagger"] != nil:
		err = errors.New("it is Swagger 2.0; convert it to OpenAPI 3 first")
	case root["openapi"] != nil:
		err = p.readAPI(root)
	case o.URL != "":
		err = errors.New("--url is for an OpenAPI document, and this is none")
	default:
		err = p.readSettings(root)
	}
	if err == nil && len(p.Targets) == 0 {
		err = errors.New(strings.Join(append([]string{"it has nothing to import"}, p.Notes...), "; "))
	}
	return p, err
}

// decode reads JSON with comments, TOML or YAML. Its errors give a place and no text, which may be a credential.
func decode(name string, raw []byte) (root object, err error) {
	text, err := textenc.Text(raw)
	if err != nil {
		return nil, fmt.Errorf("it is %w; save it as UTF-8", err)
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimLeft(text, "\uFEFF"))
	plain, extension := bytes.TrimSpace(jsonc.Plain(text)), strings.ToLower(filepath.Ext(name))
	isYAML := extension == ".yaml" || extension == ".yml"
	switch {
	case extension == ".json" || !isYAML && bytes.HasPrefix(plain, []byte("{")):
		if err := json.Unmarshal(plain, new(map[string]json.RawMessage)); err != nil {
			return nil, jsonError(plain, err)
		}
		decoder := json.NewDecoder(bytes.NewReader(plain))
		decoder.UseNumber()
		return root, decoder.Decode(&root)
	case extension == ".toml" || !isYAML && strings.Contains(text, "[mcp_servers"):
		err = toml.Unmarshal([]byte(text), &root)
		if at, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, column := at.Position()
			return nil, fmt.Errorf("it is not valid TOML at line %d, column %d", line, column)
		} else if err != nil {
			return nil, errors.New("it is not valid TOML; look for a table or key that is there twice")
		}
		return root, nil
	}
	return decodeYAML(text)
}

func jsonError(plain []byte, err error) error {
	if at, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("it is not valid JSON near line %d, not counting comments", bytes.Count(plain[:at.Offset], []byte("\n"))+1)
	}
	return errors.New("it is not a JSON object")
}

func decodeYAML(text string) (root object, err error) {
	var document yaml.Node
	if err = yaml.Unmarshal([]byte(text), &document); err == nil {
		keepAsText(&document)
		err = document.Decode(&root)
	}
	if err == nil {
		return root, nil
	}
	var line int
	if _, rest, found := strings.Cut(err.Error(), "line "); found {
		_, _ = fmt.Sscanf(rest, "%d", &line) // zero if it gives none
	}
	return nil, fmt.Errorf("it is not a JSON, TOML or YAML mapping; as YAML, it fails at line %d", max(line, 1))
}

// keepAsText has keys and dates read as JSON would have them.
func keepAsText(n *yaml.Node) {
	for i, inner := range n.Content {
		if inner.Kind == yaml.ScalarNode && (inner.Tag == "!!timestamp" || n.Kind == yaml.MappingNode && i%2 == 0 && inner.Tag != "!!merge") {
			inner.Tag = "!!str"
		}
		keepAsText(inner)
	}
}

type object = map[string]any

func asObject(v any) object { o, _ := v.(object); return o }
func asList(v any) []any    { l, _ := v.([]any); return l }

// asText also gives a number or a boolean, which people write where text is meant.
func asText(v any) string {
	switch v.(type) {
	case nil, object, []any:
		return ""
	}
	return fmt.Sprint(v)
}

func asTexts(v any) (all []string) {
	for _, item := range asList(v) {
		all = append(all, asText(item))
	}
	return all
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func (p *Plan) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
	}
}

// Lacks notes something that was left out, or cannot work yet.
func (p *Plan) Lacks(format string, args ...any) {
	p.note(format, args...)
	p.Incomplete = true
}

func (p *Plan) chosen(names ...string) bool {
	return len(p.Only) == 0 || slices.ContainsFunc(p.Only, func(pattern string) bool {
		return slices.ContainsFunc(names, func(name string) bool { matches, _ := path.Match(pattern, name); return matches })
	})
}

// check has the contract's own reader judge one target, so that a fault costs no other its place.
func (p *Plan) check(t *Target) error {
	_, err := contractfile.CheckText(p.Text("", t), p.Host.Home)
	return err
}
