{{- $namespaces := .Values.jobNamespaces }}
{{- range .Values.gpuPolicy.exemptNamespaces }}
{{- $namespaces = without $namespaces . }}
{{- end }}
{{- if and .Values.gpuPolicy.enabled $namespaces }}
{{- $name := printf "gpus.%s" (include "agent.admissionName" .) }}
# Every pod of a job is created with the agent's scheduling gate, and only the agent may remove that.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "agent.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
    namespaceSelector: {{- include "agent.inNamespaces" $namespaces | nindent 6 }}
  matchConditions:
    - name: not-by-the-agent
      expression: request.userInfo.username != '{{ include "agent.user" . }}'
    - name: new-or-gated
      expression: {{ printf "request.operation == 'CREATE' || %s" (include "agent.gated" "oldObject.spec") | quote }}
  variables:
    # Kubernetes requires a limit for each such resource that is requested.
    - name: hasGpus
      expression: >-
        {{ if .Values.gpuPolicy.claims }}size(object.spec.?resourceClaims.orValue([])) > 0 || {{ end -}}
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
        dyn(container).?resources.?limits.orValue({}).exists(name,
        {{ toJson .Values.gpuPolicy.resources }}.exists(prefix, name.startsWith(prefix))
        && string(dyn(container).resources.limits[name]) != '0'))
  validations:
    - expression: {{ printf "!variables.hasGpus || %s" (include "agent.gated" "object.spec") | quote }}
      reason: Forbidden
      message: >-
        pods with GPUs must go through a queue here; submit the workload with `dispatcher submit`,
        or give it the label multicluster-dispatcher/queue with a queue that adopts from this namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "agent.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [{{ .Values.gpuPolicy.action }}]
{{- end }}
