version: 1
sandbox_tools: [shell]
