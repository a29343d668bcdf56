# Claude Code, with the subscription that it is logged in to outside.
version: 1
extends: ["preset:claude-base"]
network:
  allow: # not the rest of the account, where the same token can make an API key
    - {host: api.anthropic.com, paths: ["/v1/**"]}
    - {host: api.anthropic.com, methods: [GET, HEAD], paths: ["/", "/api/**"]}
secrets:
  CLAUDE_CODE_OAUTH_TOKEN: {from: "login:claude", hosts: [api.anthropic.com]}
