# Node. "cordon init" adds the registries that npm names.
version: 1
env:
  pass: [NODE_ENV]
  set: {npm_config_update_notifier: "false", npm_config_fund: "false"}
