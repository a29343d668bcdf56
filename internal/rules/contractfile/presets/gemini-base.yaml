# Gemini CLI's settings and instructions, without a credential.
version: 1
files:
  settings:
    - ~/.gemini/settings.json
    - ~/.gemini/trustedFolders.json
    - ~/.gemini/trusted_hooks.json
    - ~/.gemini/keybindings.json
    - ~/.gemini/state.json
    - ~/.gemini/GEMINI.md
    - ~/.gemini/agents
    - ~/.gemini/commands
    - ~/.gemini/extensions
    - ~/.gemini/extension_integrity.json
    - ~/.gemini/policies
    - ~/.gemini/skills
    - ~/.agents/skills
network:
  quiet: [play.googleapis.com]
env:
  pass: [GEMINI_MODEL, GEMINI_CLI_TRUST_WORKSPACE]
