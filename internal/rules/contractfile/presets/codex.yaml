# Codex, with an API key.
version: 1
extends: ["preset:codex-base", "preset:openai"]
files:
  seed:
    ~/.codex/auth.json: '{"OPENAI_API_KEY": "${OPENAI_API_KEY}"}' # where Codex looks for the key
    # Its only switch for the catalogue on GitHub also stops the user's plugins. A folder in the lock's place stops just the download.
    ~/.codex/.tmp/plugins.sync.lock/README: "This folder keeps Codex from downloading its catalogue of plugins.\n"
network:
  quiet: [chatgpt.com] # its lists of models and plugins, which it does without
