# Codex's settings and instructions, without a credential.
version: 1
files:
  settings:
    - ~/.codex/config.toml
    - ~/.codex/AGENTS.md
    - ~/.codex/AGENTS.override.md
    - ~/.codex/prompts
    - ~/.codex/rules
    - ~/.codex/skills
    - ~/.agents/skills
