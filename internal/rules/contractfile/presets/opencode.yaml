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
    - ~/.config/opencode/skills
    - ~/.config/opencode/themes
env:
  set: {OPENCODE_DISABLE_AUTOUPDATE: "true"}
network:
  allow: [models.dev] # its list of models
