# Codex, with the subscription that it is logged in to outside.
version: 1
extends: ["preset:codex-base"]
network:
  allow: # not the rest of the account, which the same token opens
    - {host: chatgpt.com, paths: ["/backend-api/codex/**"], websocket: true}
    - host: chatgpt.com
      methods: [GET]
      paths: [/backend-api/wham/usage, /backend-api/wham/accounts/check, /backend-api/wham/config/bundle, /backend-api/wham/settings/user,
        /backend-api/wham/workspace-messages, "/backend-api/ps/plugins/**", /backend-api/plugins/featured]
  quiet: [chatgpt.com/backend-api/ps/mcp] # the apps of the account; a start says so once
secrets:
  CODEX_LOGIN_TOKEN: {from: "login:codex", hosts: [chatgpt.com]}
