jobNamespaces: [default]
extraKinds: []
kinds:
  - {apiGroups: [""], resources: [pods, services, configmaps, secrets, persistentvolumeclaims]}
  - {apiGroups: [batch], resources: [jobs]}
  - {apiGroups: [apps], resources: [deployments, statefulsets]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, mpijobs, jaxjobs, paddlejobs, xgboostjobs]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs]}
