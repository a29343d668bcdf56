package toolimport

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A server is one entry of a client's settings, on its way to being a target.
type server struct {
	*Plan
	*Target
	entry   object
	project string // where the client would start it
	inputs  []any  // VS Code's
}

// findServers knows where each client keeps its servers.
func (p *Plan) findServers(root object) (servers object, inputs []any) {
	if all := asObject(root["mcp_servers"]); all != nil {
		p.Client = Codex
		return all, nil
	}
	for _, section := range []object{root, asObject(root["mcp"]), asObject(asObject(root["settings"])["mcp"]), {"servers": root["mcp.servers"]}} {
		if all := asObject(section["servers"]); all != nil {
			p.Client = VSCode
			return all, asList(section["inputs"])
		}
	}
	servers = object{}
	maps.Copy(servers, asObject(root["mcpServers"]))
	for _, dir := range []string{p.Host.Workspace, p.Dir} { // Claude Code's own for this project come first
		maps.Copy(servers, asObject(asObject(asObject(root["projects"])[dir])["mcpServers"]))
	}
	if len(servers) == 0 { // a plugin's file has them at the top
		for name, entry := range root {
			if asText(asObject(entry)["command"])+asText(asObject(entry)["url"]) != "" && asObject(entry)["type"] != "command" {
				servers[name] = entry
			}
		}
	}
	return servers, nil
}

// projectDir is the project that a settings file belongs to. For a user's own settings, it is the current folder.
func (p *Plan) projectDir() string {
	dir := filepath.Dir(p.File)
	if slices.Contains([]string{".vscode", ".cursor", ".codex", ".claude"}, filepath.Base(dir)) {
		dir = filepath.Dir(dir)
	} else if filepath.Base(p.File) != ".mcp.json" {
		return p.Dir
	}
	if dir == p.Host.Home {
		return p.Dir
	}
	return dir
}

func (p *Plan) readSettings(root object) error {
	servers, inputs := p.findServers(root)
	if len(servers) == 0 {
		return errors.New("it has no servers under mcpServers, servers or mcp_servers, and is no OpenAPI document")
	} else if len(servers) > maxServers {
		return fmt.Errorf("it has more than %d servers", maxServers)
	}
	names := map[string]bool{}
	for _, name := range sortedKeys(servers) {
		entry := asObject(servers[name])
		if !p.chosen(name) {
			continue
		} else if entry["disabled"] == true || entry["enabled"] == false {
			p.note("left out %.80q, which is turned off", name)
			continue
		} else if filepath.Base(asText(entry["command"])) == "cordon" {
			p.note("left out %.80q, which is Cordon itself", name)
			continue
		}
		t := &Target{Name: claim(names, entryName(name), cmp.Or(entryName(name), "server")), kind: "mcp", Passed: map[string]string{}}
		notes := len(p.Notes)
		err := (&server{p, t, entry, p.projectDir(), inputs}).read()
		if err == nil {
			err = p.check(t)
		}
		if err != nil {
			p.Notes = p.Notes[:notes]
			p.Lacks("left out %s: %v", t.Name, err)
			continue
		}
		p.Targets = append(p.Targets, t)
	}
	return nil
}

func (s *server) read() error {
	for _, key := range []string{"args", "env_vars", "enabled_tools", "disabled_tools"} {
		if s.entry[key] != nil && asList(s.entry[key]) == nil {
			return errors.New("its " + key + " is not a list")
		}
	}
	for _, key := range []string{"env", "headers", "http_headers", "env_http_headers"} {
		if s.entry[key] != nil && asObject(s.entry[key]) == nil {
			return errors.New("its " + key + " is not a mapping")
		}
	}
	s.wants = func(tool string) bool {
		off := slices.Concat(asTexts(s.entry["disabled_tools"]), asTexts(s.entry["disabledTools"]))
		return !slices.Contains(off, tool) && (s.entry["enabled_tools"] == nil || slices.Contains(asTexts(s.entry["enabled_tools"]), tool))
	}
	if seconds, err := strconv.ParseFloat(asText(s.entry["tool_timeout_sec"]), 64); err == nil && seconds >= 1 {
		s.timeout = fmt.Sprintf("%.0fs", min(seconds, 600))
	}
	address, kind := cmp.Or(asText(s.entry["url"]), asText(s.entry["serverUrl"]), asText(s.entry["httpUrl"])), asText(s.entry["type"])
	switch {
	case kind == "sse" || kind == "ws":
		return errors.New("Cordon does not speak the " + kind + " transport; give the server's streamable HTTP address, which often ends in /mcp")
	case strings.TrimSpace(asText(s.entry["command"])) != "":
		return s.readCommand()
	case address != "":
		return s.readRemote(address, s.headers())
	}
	return errors.New("it has neither a command nor a url")
}
