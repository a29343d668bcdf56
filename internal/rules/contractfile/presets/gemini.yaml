# Gemini CLI, with an API key.
version: 1
extends: ["preset:gemini-base", "preset:google"]
env:
  set: {GEMINI_DEFAULT_AUTH_TYPE: gemini-api-key}
