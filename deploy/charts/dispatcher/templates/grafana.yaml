{{- with .Values.grafanaDashboard }}
{{- if .enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "dispatcher.name" $ }}-grafana
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{ toJson (merge (include "dispatcher.labels" $ | fromYaml) .labels) }}
  annotations: {{ toJson .annotations }}
data:
  dispatcher.json: {{ $.Files.Get "files/grafana-dashboard.json" | toJson }}
{{- end }}
{{- end }}
