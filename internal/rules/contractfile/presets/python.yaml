# Python. "cordon init" adds the indexes that pip names.
version: 1
env:
  set: {PIP_DISABLE_PIP_VERSION_CHECK: "1"}
