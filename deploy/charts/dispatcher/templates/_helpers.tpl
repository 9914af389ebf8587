{{- define "dispatcher.name" -}}
{{- if contains .Chart.Name .Release.Name }}{{ .Release.Name }}{{ else }}{{ printf "%s-%s" .Release.Name .Chart.Name | trunc 63 | trimSuffix "-" }}{{ end }}
{{- end }}

{{- define "dispatcher.keySecret" -}}
{{ .Values.key.secretName | default (printf "%s-key" (include "dispatcher.name" .)) }}
{{- end }}

{{- define "dispatcher.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "dispatcher.labels" -}}
{{ include "dispatcher.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "dispatcher.probe" -}}
httpGet: {path: /healthz, port: web, scheme: {{ ternary "HTTP" "HTTPS" .Values.insecure }}}
timeoutSeconds: 5
{{- end }}

{{/* No user is named: the image has one. OpenShift assigns its own, and the volume's group as well. */}}
{{- define "dispatcher.security" -}}
runAsNonRoot: true
seccompProfile: {type: RuntimeDefault}
fsGroupChangePolicy: OnRootMismatch  # or each start would open the admin token to the group
{{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
fsGroup: 10001
{{- end }}
{{- end }}
