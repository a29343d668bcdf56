# OpenAI's API, with the key from the environment.
version: 1
network:
  allow: [api.openai.com]
secrets:
  OPENAI_API_KEY:
    from: "env:OPENAI_API_KEY"
    hosts: [api.openai.com]
