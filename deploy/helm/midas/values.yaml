image:
  # Required: where you pushed the image of deploy/Dockerfile.
  repository: ""
  # Default: the chart's appVersion, with -gpu after it if gpu.enabled.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The chart makes no Secret, so no key or password passes through values or Helm's release history.
redis:
  # Required: a Secret whose key `url` is the Redis URL.
  secret: ""
tls:
  # A kubernetes.io/tls Secret, as cert-manager makes.
  secret: ""
  # A Secret whose key `ca.crt` is the authority that callers' certificates must come from.
  clientCaSecret: ""
apiKeys:
  # A Secret whose key `keys` has TENANT:KEY on each line.
  secret: ""
# Serve without TLS and authentication, behind a service mesh that does both.
insecure: false

# Processes in a pod. Each can use about one CPU and 250 MB, so raise `resources` with it.
workers: 1
# No CPU limit: throttling stalls every call in the pod.
resources:
  requests: {cpu: 1, memory: 512Mi}
  limits: {memory: 1Gi}
gpu:
  enabled: false
  # In place of `resources`.
  resources:
    requests: {cpu: 2, memory: 4Gi}
    limits: {memory: 8Gi, nvidia.com/gpu: 1}

# With autoscaling, the fewest.
replicas: 2
autoscaling:
  enabled: true
  maxReplicas: 20
  # Open streams stay where they are, so add pods well before these are full.
  cpuPercent: 50
  # Further autoscaling/v2 metrics, such as midas_streams through a metrics adapter.
  extraMetrics: []
disruptionBudget:
  maxUnavailable: 1
drain:
  # From SIGTERM until clients are told to move: time for the Service to stop sending connections.
  delaySeconds: 5
  # Time that clients then have to move.
  seconds: 10

service:
  type: ClusterIP
  port: 50051
  annotations: {}
podMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  labels: {}

# Any other option of `midas serve`, such as [--session-ttl=600, --model=/models/mine].
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
