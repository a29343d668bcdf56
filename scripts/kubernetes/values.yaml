image: cordon.test/cordon:1
imagePullPolicy: Never
bucket: {url: "s3://cordon/sandboxes", endpoint: "http://10.244.0.1:8333"}
sandboxes:
  checkpointEvery: 3s
  domain: sandboxes.test
  quotas: ["sandboxes=100"]
templates:
  offline: |
    version: 1
    sandbox_tools: [shell]
shutdown: {drain: 2s}
resources:
  requests: {cpu: 10m, memory: 64Mi}
networkPolicy:
  egress: [{to: [{ipBlock: {cidr: 10.244.0.1/32}}], ports: [{port: 7001}, {port: 7002}]}]
volumes: [{name: jwks, configMap: {name: cluster-jwks}}]
volumeMounts: [{name: jwks, mountPath: /run/cordon/jwks.json, subPath: jwks.json, readOnly: true}]
