# Codex, with an API key.
version: 1
extends: ["preset:codex-base", "preset:openai"]
files:
  seed: # where Codex looks for the key
    ~/.codex/auth.json: '{"OPENAI_API_KEY": "${OPENAI_API_KEY}"}'
network:
  quiet: [chatgpt.com] # its lists of models and plugins, which it does without
