tls:
  # A kubernetes.io/tls Secret, for both ports. Required unless `insecure`.
  secretName: ""
# Serve without TLS, which shows tokens and jobs to the network.
insecure: false

service:
  # Agents in other clusters need a way in, such as LoadBalancer.
  type: ClusterIP
  port: 7450
  # The dashboard, /metrics and /healthz.
  webPort: 7451
  annotations: {}
  loadBalancerSourceRanges: []

database:
  # A Secret that holds a PostgreSQL URL. Empty: SQLite, on the volume.
  secretName: ""
  secretKey: url

# The server's key, which encrypts people's secrets. Back it up apart from the database.
key:
  # A Secret whose key `key` holds it. Empty: the chart makes one, and keeps it when it is uninstalled.
  secretName: ""
  # The id of a key that is lost for good. The secrets that it encrypted are deleted.
  forget: ""

# Where uploads, outputs and whole logs are kept.
files:
  # s3://BUCKET/PREFIX. Empty: on the volume.
  url: ""
  # A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and, for a server other than Amazon's, AWS_ENDPOINT_URL.
  secretName: ""

# Single sign-on. Register a public client, and its redirect addresses, with your OpenID Connect provider first.
oidc:
  # The provider's URL. Empty: only tokens are accepted.
  issuer: ""
  clientId: ""
  # The claim that names a person. Empty: email, or else sub.
  userClaim: ""
  # The claim that lists their groups. Empty: groups.
  groupsClaim: ""
  # What to ask for besides openid. Empty: those of email, profile, groups and offline_access that it supports.
  scopes: []
  # A Secret whose key `ca.crt` holds the signer of the provider's certificate, if that is private.
  caSecret: ""

# How long finished jobs and their files are kept, such as 90d. Empty: for ever.
retention: ""

# The first admin token, the files, and the SQLite database. SQLite needs a block device, not a network file system.
persistence:
  size: 10Gi
  # Empty: the cluster's default.
  storageClass: ""
  # A claim of your own, in place of the chart's.
  existingClaim: ""

# A ConfigMap with a dashboard for the metrics, which the sidecar of Grafana's chart loads.
grafanaDashboard:
  enabled: false
  # Empty: the release's.
  namespace: ""
  # What the sidecar looks for.
  labels: {grafana_dashboard: "1"}
  annotations: {}

image:
  # Where you pushed the image that deploy/Dockerfile builds. Required.
  repository: ""
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 4Gi}

# Additions to the pod's securityContext, such as runAsUser. The image runs as any user.
podSecurityContext: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
