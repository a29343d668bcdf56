# GitHub Copilot CLI, with a token of GitHub's.
version: 1
files:
  settings:
    - ~/.copilot/settings.json
    - ~/.copilot/config.json
    - ~/.copilot/mcp-config.json
    - ~/.copilot/lsp-config.json
    - ~/.copilot/permissions-config.json
    - ~/.copilot/copilot-instructions.md
    - ~/.copilot/agents
    - ~/.copilot/hooks
    - ~/.copilot/installed-plugins
    - ~/.copilot/instructions
    - ~/.copilot/skills
    - ~/.agents/skills
network:
  allow: # not the rest of GitHub, nor the MCP tools that write to it, which the same token opens
    - host: api.github.com
      methods: [GET]
      paths: [/user, /copilot_internal/user, /copilot_internal/managed_settings, /copilot_internal/content_exclusion,
        /copilot_internal/team_customizations, /copilot/mcp_registry]
    - host: api.githubcopilot.com
      paths: [/models, "/models/**", /auto, /chat/completions, /responses, "/v1/messages{,/**}", /mcp/readonly]
      websocket: true
    - host: api.individual.githubcopilot.com
      paths: [/models, "/models/**", /auto, /chat/completions, /responses, "/v1/messages{,/**}", /mcp/readonly]
      websocket: true
    - host: api.business.githubcopilot.com
      paths: [/models, "/models/**", /auto, /chat/completions, /responses, "/v1/messages{,/**}", /mcp/readonly]
      websocket: true
    - host: api.enterprise.githubcopilot.com
      paths: [/models, "/models/**", /auto, /chat/completions, /responses, "/v1/messages{,/**}", /mcp/readonly]
      websocket: true
  quiet: ["*.exp-tas.com", telemetry.individual.githubcopilot.com, telemetry.business.githubcopilot.com, telemetry.enterprise.githubcopilot.com,
    copilot-telemetry.githubusercontent.com, api.github.com/repos/github/copilot-cli/releases/**]
secrets:
  COPILOT_GITHUB_TOKEN:
    from: "env:COPILOT_GITHUB_TOKEN"
    hosts: [api.github.com, api.githubcopilot.com, api.individual.githubcopilot.com,
      api.business.githubcopilot.com, api.enterprise.githubcopilot.com]
env:
  pass: [COPILOT_MODEL]
  set: {COPILOT_AUTO_UPDATE: "false"}
