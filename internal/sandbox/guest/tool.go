package guest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Time-outs of a call.
const (
	DefaultTimeout = 2 * time.Minute
	MaxTimeout     = time.Hour
)

// A Call is a tool with its input.
type Call struct {
	Tool string

	Command          string            `json:",omitempty"`
	Timeout          float64           `json:",omitempty"` // seconds
	Job              int               `json:",omitempty"`
	Background, Kill bool              `json:",omitempty"`
	Env              map[string]string `json:",omitempty"` // for the command, over the guest's own

	Path, Content, Old, New, Pattern, Glob string `json:",omitempty"`
	Offset, Limit, Depth                   int    `json:",omitempty"`
	All                                    bool   `json:",omitempty"`
}

// Within returns how long the call may take.
func (c Call) Within() time.Duration {
	return cmp.Or(time.Duration(c.Timeout*float64(time.Second)), DefaultTimeout)
}

// A Tool is something that a guest can do.
type Tool struct {
	Name, Description string
	Read              bool
	required          []string
	fields            []field
}

type field struct{ name, kind, about string }

// Tools lists them all.
func Tools() []Tool {
	file := field{"path", "string", "The file, from the workspace or absolute."}
	folder := field{"path", "string", "Where to start. Default: the workspace."}
	return []Tool{
		{"shell", "Run a command in a new shell, in the workspace, and get its output. Or give job, to read a background job's new output.", false, nil, []field{
			{"command", "string", "The command line."},
			{"timeout", "number", "Seconds until the command is killed; default 120. With job: seconds to wait for its end; default none."},
			{"background", "boolean", "Return at once with a job number."},
			{"job", "integer", "A background job, in place of command."},
			{"kill", "boolean", "End that job."},
		}},
		{"read_file", "Read a text file.", true, []string{"path"}, []field{
			file, {"offset", "integer", "The first line, counted from 1."}, {"limit", "integer", "How many lines at most."},
		}},
		{"write_file", "Create or replace a file, and the folders above it.", false, []string{"path", "content"}, []field{
			file, {"content", "string", "The whole text."},
		}},
		{"edit_file", "Replace text that occurs exactly once in a file.", false, []string{"path", "old", "new"}, []field{
			file, {"old", "string", "The exact text to find."}, {"new", "string", "What takes its place."}, {"all", "boolean", "Replace every occurrence."},
		}},
		{"list_files", "List a folder. Folders end in a slash.", true, nil, []field{folder, {"depth", "integer", "How many levels. Default: 1."}}},
		{"search", "Find lines in text files, as path:line:text. It skips .git and node_modules.", true, []string{"pattern"}, []field{
			{"pattern", "string", "A regular expression, in RE2 syntax."}, folder, {"glob", "string", "Only files whose name matches, such as *.go."},
		}},
	}
}

// Schema returns a new JSON Schema of the tool's input.
func (t Tool) Schema() map[string]any {
	properties := map[string]any{}
	for _, f := range t.fields {
		properties[f.name] = map[string]any{"type": f.kind, "description": f.about}
	}
	return map[string]any{"type": "object", "properties": properties, "required": append([]string{}, t.required...), "additionalProperties": false}
}

// Parse checks an input, in which null stands for absent.
func (t Tool) Parse(input map[string]any) (c Call, err error) {
	for _, name := range slices.Sorted(maps.Keys(input)) {
		if !slices.ContainsFunc(t.fields, func(f field) bool { return f.name == name }) {
			return c, fmt.Errorf("%s takes no %.64q", t.Name, name)
		}
	}
	for _, name := range t.required {
		if input[name] == nil {
			return c, fmt.Errorf("%s needs %s", t.Name, name)
		}
	}
	for _, f := range t.fields {
		if text, err := json.Marshal(map[string]any{f.name: input[f.name]}); err != nil || json.Unmarshal(text, &c) != nil {
			return c, fmt.Errorf("%s must be of the type %s", f.name, f.kind)
		}
	}
	c.Tool = t.Name
	return c, c.check()
}

func (c Call) check() error {
	switch {
	case c.Timeout < 0 || c.Timeout > MaxTimeout.Seconds():
		return fmt.Errorf("timeout must be from 0 to %.0f seconds; run what takes longer in the background", MaxTimeout.Seconds())
	case min(c.Job, c.Offset, c.Limit, c.Depth) < 0:
		return errors.New("no number may be negative")
	case strings.ContainsRune(c.Command+c.Path, 0):
		return errors.New("a command or path cannot hold a NUL")
	case c.Tool == "shell" && (c.Command == "") == (c.Job == 0):
		return errors.New("shell needs either command or job")
	case c.Kill && c.Job == 0, c.Background && c.Job != 0:
		return errors.New("kill goes with job, and background with command")
	case c.Tool == "edit_file" && c.Old == "":
		return errors.New("old must not be empty")
	}
	return nil
}
