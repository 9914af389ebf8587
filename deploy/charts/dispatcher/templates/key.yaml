{{- if not .Values.key.secretName }}
{{- $name := include "dispatcher.keySecret" . }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace $name }}
# The server's key. It is apart from the volume, so that a snapshot of that reveals no secret.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
immutable: true  # A tool that renders the chart without `lookup` would otherwise replace the key.
data:
  key: {{ dig "data" "key" (randAlphaNum 48 | b64enc) $existing | quote }}
{{- end }}
