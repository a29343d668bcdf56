# OpenRouter's API, with the key from the environment.
version: 1
network:
  allow: [openrouter.ai]
secrets:
  OPENROUTER_API_KEY:
    from: "env:OPENROUTER_API_KEY"
    hosts: [openrouter.ai]
