# Go. "cordon init" adds the module proxy and checksum database that go names.
version: 1
env:
  pass: [CGO_ENABLED, GOFLAGS, GOEXPERIMENT]
