# Codex, with the subscription that it is logged in to outside.
version: 1
extends: ["preset:codex-base"]
network:
  allow: # not the rest of the account, which the same token opens
    - {host: chatgpt.com, paths: ["/backend-api/codex/**"], websocket: true}
    - {host: chatgpt.com, methods: [GET], paths: ["/backend-api/wham/usage"]}
secrets:
  CODEX_LOGIN_TOKEN: {from: "login:codex", hosts: [chatgpt.com]}
