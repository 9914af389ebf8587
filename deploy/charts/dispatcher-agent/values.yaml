# This cluster's name in the fleet. Required.
cluster: ""

dispatcher:
  # HOST:PORT, where HOST is a name on the dispatcher's certificate. Required.
  address: ""
  # A Secret whose key `token` is from `dispatcher token create NAME --cluster CLUSTER`.
  tokenSecret: dispatcher-agent-token
  # A Secret whose key `ca.crt` signed the dispatcher's certificate. Empty: a public authority did.
  caSecret: ""
  # Connect without TLS, which shows the token and the jobs to the network.
  insecure: false

# Where jobs may run. Each must exist. The agent can read Secrets and make objects only in these.
jobNamespaces: [default]

# Whether jobs' submitters may use exec, run -it and port-forward. It lets the agent enter pods in those namespaces.
exec: true

# A busybox that nodes can pull, for the container that holds a pod's upload and outputs. Those need `exec` too.
filesImage: busybox:1.37

# Whether workloads that are created in those namespaces with a queue's label are queued, if that queue has
# `adopt: true`. This installs a webhook that holds them, and a policy that refuses any that it could not hold.
adopt: false

# An admission policy that refuses pods with GPUs in those namespaces, unless they go through a queue.
gpuPolicy:
  enabled: false
  # Deny, or Warn to find out first whom it would stop.
  action: Deny
  # A pod has GPUs if the name of one of its resources starts with one of these.
  resources: [nvidia.com/, amd.com/gpu, gpu.intel.com/, google.com/tpu, habana.ai/gaudi, aws.amazon.com/neuron]
  # Whether a pod with a ResourceClaim counts as having GPUs.
  claims: true
  # Those of jobNamespaces to leave out, such as one where Kueue still runs jobs.
  exemptNamespaces: []

# An image that only sleeps, for the pods that ask an autoscaler for a pool's nodes.
placeholderImage: registry.k8s.io/pause:3.10

# What it may make there. Kinds that the cluster does not serve do no harm.
kinds:
  - {apiGroups: [""], resources: [pods, services, configmaps, secrets, persistentvolumeclaims]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates]}
  - {apiGroups: [batch], resources: [jobs]}
  - {apiGroups: [apps], resources: [deployments, statefulsets]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, mpijobs, jaxjobs, paddlejobs, xgboostjobs]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs, trainingruntimes]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs]}
# More, in the same form, for the kinds that a queue allows with its `kinds`.
extraKinds: []

image:
  # Where you pushed the image that deploy/Dockerfile builds. Required.
  repository: ""
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

# Additions to the pod's securityContext, such as runAsUser. The image runs as any user.
podSecurityContext: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
