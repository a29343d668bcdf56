# Codex's settings and instructions, without a credential.
version: 1
files:
  settings:
    - ~/.codex/config.toml
    - ~/.codex/AGENTS.md
    - ~/.codex/AGENTS.override.md
    - ~/.codex/agents
    - ~/.codex/hooks.json
    - ~/.codex/plugins
    - ~/.codex/prompts
    - ~/.codex/rules
    - ~/.codex/skills
    - ~/.agents/skills
    - ~/.agents/plugins
network:
  allow: # the notice that it fetches in a terminal, with no switch. Making the host quiet would hide a command's refusals there
    - {host: raw.githubusercontent.com, methods: [GET], paths: [/openai/codex/main/announcement_tip.toml]}
  quiet: [ab.chatgpt.com, "*.sentry.io", chatgpt.com/backend-api/wham/statsig/**]
