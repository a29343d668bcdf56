# docs/kubernetes.md explains these values.

# Required: an image that scripts/image built, as NAME:TAG or NAME@DIGEST.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# What confines a sandbox inside its pod: landlock, namespaces or gvisor. Only landlock meets the restricted pod
# standard. For strangers' code, use gvisor.
isolation: landlock
# For namespaces and gvisor: a seccomp profile on the nodes that allows namespaces and mounts. Without one, the pod has none.
seccompProfile: ""

# The name of a Secret with the keys host.key, database-url, bucket-access-key-id and bucket-secret-access-key.
secret: cordon

bucket:
  url: "" # required: s3://BUCKET/PREFIX
  endpoint: "" # for a server other than Amazon's
  region: us-east-1

# The served contract, as text: --set-file contract=FILE.
contract: |
  version: 1
  sandbox_tools: [shell, read_file, write_file, edit_file, list_files, search]
# More contracts, by the name of their template: --set-file templates.NAME=FILE.
templates: {}

sandboxes:
  perGateway: 256
  checkpointEvery: 30s
  domain: "" # a sandbox's ports are then at PORT-ID.DOMAIN
  quotas: [] # each is "[TENANT:]sandboxes=N,memory=SIZE,cpu=DURATION"

replicas: 3 # unless autoscaling is on
autoscaling:
  # It needs an adapter that offers the pods' metric cordon_sandboxes_load to Kubernetes.
  enabled: false
  minReplicas: 3
  maxReplicas: 20
  loadPercent: 60 # of sandboxes.perGateway
maxUnavailable: 1 # pods that evictions may take at one time

shutdown:
  drain: 5s # how long a pod goes on serving while load balancers drop it
  graceSeconds: 120 # how long it has in all. A sandbox that is not saved by then goes back to its checkpoint

# A gateway's sandboxes share these with it.
resources:
  requests: {cpu: 500m, memory: 4Gi}
  limits: {memory: 4Gi}
# The volume for the files of a pod's open sandboxes.
disk:
  emptyDir: {sizeLimit: 50Gi}

service:
  type: ClusterIP
  port: 7468
  annotations: {}

networkPolicy:
  enabled: true
  # Who may call the gateways: by default, the pods of this namespace.
  clients:
    - podSelector: {}
  # The gateways reach each other, DNS, public addresses, this port and that of bucket.endpoint.
  databasePort: 5432
  # More egress rules, for targets, proxies and allowed hosts at private addresses.
  egress: []

podMonitor:
  # For the Prometheus Operator. The Secret then needs the key metrics-token too.
  enabled: false
  labels: {}

args: [] # more flags for cordon serve
env: [] # more variables, such as the sources of a contract's secrets
volumes: []
volumeMounts: [] # sandboxes can read /etc, /opt and /usr, so mount what is secret under /run
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
