version: 1
name: "café"
files:
  workspace: readonly
  read:
    - ./vendor
    - /opt/tools
    - ~/sdk
  write:
    - ../out
  home:
    - ~/.vimrc
  hide:
    - ".env"
    - "~/.ssh/**"
  protect:
    - "deploy/**"
env:
  pass:
    - CI
  set:
    DEBUG: "true"
    EMPTY: ""
    GOFLAGS: "-count=1"
    UMASK: "022"
    V: "1.10"
commands:
  - "true"
  - ./bin
  - git
limits:
  time: 30m0s
  memory: 1536MiB
  processes: 1024
  disk: 10GB
waive:
  - unix-sockets
network:
  allow:
    - "*.cdn.test:8443"
    - "192.0.2.10:5432"
    - docs.test:443
    - udp://ntp.test:123
  resolve:
    git.test: "127.0.0.1"
  publish:
    - 3000
  host_ports:
    - 5432
    - 6379
# sha256:4a156a6654f64d4db128c538b703d3109ca6e90c3e9cea9b843542044dc606d1 (this file)
