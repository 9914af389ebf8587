{{- $service := .Values.service }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "dispatcher.name" . }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
  annotations: {{ toJson $service.annotations }}
spec:
  type: {{ $service.type }}
  {{- with $service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector: {{- include "dispatcher.selector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ $service.port }}, targetPort: api}
    - {name: web, port: {{ $service.webPort }}, targetPort: web}
