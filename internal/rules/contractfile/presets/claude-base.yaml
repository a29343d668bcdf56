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
    - ~/.claude/plugins
    - ~/.claude/rules
    - ~/.claude/skills
network:
  quiet: [statsig.anthropic.com, "*.datadoghq.com", "*.sentry.io", api.anthropic.com/api/event_logging/**, api.anthropic.com/api/eval/**]
env:
  pass: [ANTHROPIC_MODEL, MAX_THINKING_TOKENS]
  set: # updates, telemetry and the catalogue of plugins would be refused
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
    CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
