# Claude Code, with an API key.
version: 1
extends: ["preset:claude-base", "preset:anthropic"]
