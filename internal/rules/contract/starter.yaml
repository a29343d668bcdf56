# What a command started by "cordon run" may do. What is not listed is denied.
# After an edit, "cordon check" shows the result and "cordon trust" accepts it.
version: 1
name: NAME

files:
  workspace: staged        # staged: wait for "cordon apply"; or readonly, or live
  # read: [~/sdk]          # beyond the system folders and the tools on PATH
  # write: [~/scratch]     # written directly, not staged
  # home: [~/.vimrc]       # copied into the private home, never back
  # hide: [.env]           # unreadable inside
  # protect: ["deploy/**"] # changes are held at apply

network:
  allow:
    # - api.example.test          # port 443
    # - "*.example.test:8443"     # its subdomains, on another port
  # publish: [3000]        # a sandbox port, on the host's loopback
  # host_ports: [5432]     # a host loopback port, inside

# env: {pass: [CI], set: {NODE_ENV: test}}
# commands: [git, sh]      # omitted: any
# limits: {time: 30m, memory: 4GiB, processes: 1024, disk: 10GiB}
