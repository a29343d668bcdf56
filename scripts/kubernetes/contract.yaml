# The driver listens on both ports, and counts what arrives.
version: 1
sandbox_tools: [shell, read_file, write_file, edit_file, list_files, search]
network:
  allow: ["10.244.0.1:7001"]
targets:
  ledger:
    http: {url: "http://10.244.0.1:7002"}
    environment: sandbox
    timeout: 2m
tools:
  record:
    target: ledger
    request: POST /{id}
    input: {type: object, properties: {id: {type: string}}, required: [id]}
    approve: "false"
issuers:
  cluster:
    url: https://cluster.test
    jwks_file: /run/cordon/jwks.json
    audience: cordon
    allow: claims.sub == "system:serviceaccount:cordon:driver"
