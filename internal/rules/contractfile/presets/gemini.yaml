# Gemini CLI, with an API key.
version: 1
extends: ["preset:google"]
files:
  settings:
    - ~/.gemini/settings.json
    - ~/.gemini/GEMINI.md
    - ~/.gemini/commands
    - ~/.gemini/skills
env:
  set: {GEMINI_DEFAULT_AUTH_TYPE: gemini-api-key}
