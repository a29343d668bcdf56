# Anthropic's API, with the key from the environment.
version: 1
network:
  allow: [api.anthropic.com]
secrets:
  ANTHROPIC_API_KEY:
    from: "env:ANTHROPIC_API_KEY"
    hosts: [api.anthropic.com]
    in: ["header:x-api-key"]
