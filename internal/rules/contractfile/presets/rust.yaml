# Rust. "cordon init" adds the registries that cargo's settings name.
version: 1
env:
  pass: [RUSTFLAGS, RUST_BACKTRACE]
