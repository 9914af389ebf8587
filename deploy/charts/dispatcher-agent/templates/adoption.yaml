{{- if .Values.adopt }}
{{- $name := include "agent.name" . }}
{{- $global := include "agent.admissionName" . }}
{{- $certificates := include "agent.webhookCertificates" . | fromJson }}
{{- $ours := "multicluster-dispatcher/queue" }}
{{- $kueue := "kueue.x-k8s.io/queue-name" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-webhook
  labels: {{- include "agent.labels" . | nindent 4 }}
type: kubernetes.io/tls
data: {{ toJson $certificates }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "agent.labels" . | nindent 4 }}
spec:
  selector: {{- include "agent.selector" . | nindent 4 }}
  ports: [{name: webhook, port: 443, targetPort: 9443}]
  # The agent holds workloads even while it is not ready, because it cannot reach the dispatcher.
  publishNotReadyAddresses: true
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $global }}
  labels: {{- include "agent.labels" . | nindent 4 }}
webhooks:
  {{- range $whose, $label := dict "own" $ours "kueue" $kueue }}
  - name: {{ $whose }}-label.adopt.multicluster-dispatcher
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}, path: /hold}
      caBundle: {{ index $certificates "ca.crt" }}
    rules: {{ include "agent.adoptableKinds" (list "CREATE") }}
    namespaceSelector: {{- include "agent.inNamespaces" $.Values.jobNamespaces | nindent 6 }}
    objectSelector:
      matchExpressions: [{key: {{ $label }}, operator: Exists}]
    # Kueue's queues must go on working while the agent is down. The policy below guards ours.
    failurePolicy: Ignore
    timeoutSeconds: 5
    reinvocationPolicy: IfNeeded
    sideEffects: None
    admissionReviewVersions: [v1]
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: adopt.{{ $global }}
  labels: {{- include "agent.labels" . | nindent 4 }}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules: {{ include "agent.adoptableKinds" (list "CREATE" "UPDATE") }}
    namespaceSelector: {{- include "agent.inNamespaces" .Values.jobNamespaces | nindent 6 }}
  matchConditions:
    - name: labelled
      expression: object.metadata.?labels.orValue({}).exists(key, key in ['{{ $ours }}', '{{ $kueue }}'])
    - name: not-by-the-agent
      expression: request.userInfo.username != '{{ include "agent.user" . }}'
  variables:
    - name: queue
      expression: object.metadata.labels[?'{{ $ours }}'].orValue(object.metadata.labels[?'{{ $kueue }}'].orValue(''))
    # What an operator makes for a workload is not queued by itself.
    - name: isPart
      expression: >-
        request.kind.kind != 'Pod' && object.metadata.?ownerReferences.orValue([]).exists(owner,
        owner.kind in ['JobSet', 'TrainJob', 'RayJob', 'AppWrapper', 'MPIJob', 'LeaderWorkerSet'])
    - name: exempt
      expression: >-
        !(request.namespace + '.' + variables.queue in params.?data.orValue({})) || variables.isPart
    # The pods of these kinds are adopted one by one, so it is their templates that need the label.
    - name: isServer
      expression: request.kind.group in ['apps', 'leaderworkerset.x-k8s.io']
    - name: templateLabels
      expression: >-
        (request.kind.group == 'apps' ? object.spec.template : object.spec.leaderWorkerTemplate.workerTemplate)
        .?metadata.?labels.orValue({})
    - name: held
      expression: {{ include "agent.held" "object" | quote }}
    - name: wasHeld
      expression: {{ include "agent.held" "oldObject" | quote }}
  validations:
    - expression: >-
        request.operation != 'CREATE' || variables.exempt
        || (variables.isServer ? variables.templateLabels.exists(key, key in ['{{ $ours }}', '{{ $kueue }}']) : variables.held)
      reason: Forbidden
      messageExpression: >-
        'the queue ' + variables.queue + ' takes only workloads that are held, and the dispatcher agent could not '
        + 'hold this one; try again when the agent is back, and give a pod no nodeName'
    - expression: >-
        request.operation != 'UPDATE' || variables.exempt || variables.isServer || variables.held || !variables.wasHeld
      reason: Forbidden
      messageExpression: >-
        'it must stay held, since the dispatcher runs it in the queue ' + variables.queue
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: adopt.{{ $global }}
  labels: {{- include "agent.labels" . | nindent 4 }}
spec:
  policyName: adopt.{{ $global }}
  validationActions: [Deny]
  # The agent lists the adopting queues here.
  paramRef:
    name: dispatcher-adopting-queues
    namespace: {{ .Release.Namespace | quote }}
    parameterNotFoundAction: Allow
---
# Once no policy takes a ConfigMap, the API server stops watching ConfigMaps for policies until it restarts. After a
# reinstallation, the policy above would go by an old list of queues. So this one, which matches nothing, is kept.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: keep-watching.{{ $global }}
  labels: {{- include "agent.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [multicluster-dispatcher], apiVersions: [v1], resources: [nothing], operations: [CREATE]}
  validations: [{expression: "true"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: keep-watching.{{ $global }}
  labels: {{- include "agent.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  policyName: keep-watching.{{ $global }}
  validationActions: [Audit]
{{- end }}
