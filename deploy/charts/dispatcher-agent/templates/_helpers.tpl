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
