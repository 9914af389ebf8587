{{- define "agent.name" -}}
{{- if contains .Chart.Name .Release.Name }}{{ .Release.Name }}{{ else }}{{ printf "%s-%s" .Release.Name .Chart.Name | trunc 63 | trimSuffix "-" }}{{ end }}
{{- end }}

{{/* For what lies outside the release's namespace, where another release may have the same name. */}}
{{- define "agent.globalName" -}}
{{ include "agent.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "agent.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "agent.labels" -}}
{{ include "agent.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "agent.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "agent.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "agent.probe" -}}
exec:
  command: [sh, -c, "find /tmp/heartbeat -mmin -1 | grep -q ."]
timeoutSeconds: 5
{{- end }}

{{/* No user is named: the image has one, and OpenShift assigns its own. */}}
{{- define "agent.security" -}}
runAsNonRoot: true
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Like agent.globalName, for the kinds whose names must be DNS names. */}}
{{- define "agent.admissionName" -}}
{{ include "agent.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "agent.user" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "agent.name" . }}
{{- end }}

{{- define "agent.inNamespaces" -}}
matchExpressions:
  - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
{{- end }}

{{/* In CEL, whether the pod spec that is given has the agent's scheduling gate. */}}
{{- define "agent.gated" -}}
{{ . }}.?schedulingGates.orValue([]).exists(gate, gate.name == 'multicluster-dispatcher/placement')
{{- end }}

{{/* The data of the webhook's Secret. It is made once for all templates, and an upgrade keeps it. */}}
{{- define "agent.webhookCertificates" -}}
{{- if not .Values.madeCertificates }}
{{- $name := include "agent.name" . }}
{{- $data := dig "data" dict (lookup "v1" "Secret" .Release.Namespace (printf "%s-webhook" $name)) }}
{{- if not $data }}
{{- $authority := genCA "dispatcher-agent" 3650 }}
{{- $issued := genSignedCert "dispatcher-agent" nil (list (printf "%s.%s.svc" $name .Release.Namespace)) 3650 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) }}
{{- end }}
{{- $_ := set .Values "madeCertificates" $data }}
{{- end }}
{{- toJson .Values.madeCertificates }}
{{- end }}

{{/* The kinds that can be adopted, as the rules of an admission webhook or policy. */}}
{{- define "agent.adoptableKinds" -}}
{{- $kinds := dict
  "" (list "pods")
  "batch" (list "jobs")
  "apps" (list "deployments" "statefulsets")
  "jobset.x-k8s.io" (list "jobsets")
  "kubeflow.org" (list "pytorchjobs" "tfjobs" "mpijobs" "jaxjobs" "paddlejobs" "xgboostjobs")
  "trainer.kubeflow.org" (list "trainjobs")
  "leaderworkerset.x-k8s.io" (list "leaderworkersets")
  "sparkoperator.k8s.io" (list "sparkapplications")
  "ray.io" (list "rayclusters" "rayjobs")
  "workload.codeflare.dev" (list "appwrappers")
  "batch.volcano.sh" (list "jobs") }}
{{- $rules := list }}
{{- range $group, $resources := $kinds }}
{{- $rules = append $rules (dict "apiGroups" (list $group) "apiVersions" (list "*") "resources" $resources "operations" $) }}
{{- end }}
{{- toJson $rules }}
{{- end }}

{{/* In CEL, whether the object that is given is held, by the rules in agent/kubernetes/adoption/holds.py. */}}
{{- define "agent.held" -}}
request.kind.kind == 'Pod' ? {{ include "agent.gated" (printf "%s.spec" .) }}
: request.kind.group == 'batch.volcano.sh' ? {{ . }}.spec.tasks.all(task, {{ include "agent.gated" "task.template.spec" }})
: request.kind.group == 'kubeflow.org' ? {{ . }}.spec.?runPolicy.?suspend.orValue(false)
: {{ . }}.spec.?suspend.orValue(false) || {{ . }}.spec.?managedBy.orValue('') == 'multicluster-dispatcher/agent'
{{- end }}
