# Claude Code's settings and instructions, without a credential.
version: 1
files:
  settings:
    - ~/.claude.json
    - ~/.claude/settings.json
    - ~/.claude/keybindings.json
    - ~/.claude/CLAUDE.md
    - ~/.claude/agents
    - ~/.claude/commands
    - ~/.claude/hooks
    - ~/.claude/output-styles
    - ~/.claude/rules
    - ~/.claude/skills
env:
  set: {CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"} # updates and telemetry would be refused
