# Claude Code, with the subscription that it is logged in to outside.
version: 1
extends: ["preset:claude-base"]
network:
  allow: [api.anthropic.com]
secrets:
  CLAUDE_CODE_OAUTH_TOKEN: {from: "login:claude", hosts: [api.anthropic.com]}
