{{- $name := include "agent.name" . }}
{{- $global := include "agent.globalName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "agent.labels" . | nindent 4 }}
---
# Across the cluster the agent only looks: at nodes, at the pods that take room on them, and at volumes and devices.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}
  labels: {{- include "agent.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims]
    verbs: [list, watch]
  # A TrainJob's pods are worked out from the runtime that it names.
  - apiGroups: [trainer.kubeflow.org]
    resources: [clustertrainingruntimes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $global }}
  labels: {{- include "agent.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global | quote }}}
{{ include "agent.subjects" . }}
---
# In its own namespace it keeps its records, and the pods that ask an autoscaler for nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{- include "agent.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "agent.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }}}
{{ include "agent.subjects" . }}
{{- range .Values.jobNamespaces }}
---
# Only here may it make and remove jobs' objects.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $global }}
  namespace: {{ . | quote }}
  labels: {{- include "agent.labels" $ | nindent 4 }}
rules:
  {{- range concat $.Values.kinds $.Values.extraKinds }}
  - apiGroups: {{ toJson .apiGroups }}
    resources: {{ toJson .resources }}
    verbs: [get, list, watch, create, patch, delete]
  {{- end }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  {{- if $.Values.exec }}
  - apiGroups: [""]
    resources: [pods/exec, pods/portforward]
    verbs: [get, create]
  {{- end }}
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  {{- if $.Values.adopt }}
  # It shows each job in the workload that it was adopted from.
  {{- range include "agent.adoptableKinds" list | fromJsonArray }}
  {{- if not (has (first .apiGroups) (list "apps" "leaderworkerset.x-k8s.io")) }}
  - apiGroups: {{ toJson .apiGroups }}
    resources: {{ toJson .resources }}
    verbs: [get, list, watch, patch]
  - apiGroups: {{ toJson .apiGroups }}
    resources: [{{ join "/status, " .resources }}/status]
    verbs: [patch]
  {{- end }}
  {{- end }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $global }}
  namespace: {{ . | quote }}
  labels: {{- include "agent.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $global | quote }}}
{{ include "agent.subjects" $ }}
{{- end }}
