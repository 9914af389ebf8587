{{- if not .Values.persistence.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "dispatcher.name" . }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep  # uninstalling must not delete the jobs and the audit
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.persistence.size }}
{{- end }}
