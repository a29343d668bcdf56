# opencode. It serves many providers, so extend one of their presets too.
version: 1
files:
  settings:
    - ~/.config/opencode/opencode.json
    - ~/.config/opencode/opencode.jsonc
    - ~/.config/opencode/tui.json
    - ~/.config/opencode/AGENTS.md
    - ~/.config/opencode/agent
    - ~/.config/opencode/agents
    - ~/.config/opencode/command
    - ~/.config/opencode/commands
    - ~/.config/opencode/config.json
    - ~/.config/opencode/package.json
    - ~/.config/opencode/package-lock.json
    - ~/.config/opencode/node_modules
    - ~/.config/opencode/plugin
    - ~/.config/opencode/plugins
    - ~/.config/opencode/tool
    - ~/.config/opencode/tools
    - ~/.config/opencode/skill
    - ~/.config/opencode/skills
    - ~/.config/opencode/themes
    - ~/.cache/opencode/packages # plugins from npm
    - ~/.local/state/opencode/model.json
    - ~/.local/state/opencode/kv.json
    - ~/.claude/CLAUDE.md
    - ~/.claude/skills
    - ~/.agents/skills
  seed: # or each start asks npm for the plugins' library. The host's copy of that comes in node_modules
    ~/.config/opencode/.npmrc: "offline=true\n"
env:
  set: {OPENCODE_DISABLE_AUTOUPDATE: "true"}
network:
  allow: [models.opencode.ai, models.dev] # its list of models, and that of older versions
