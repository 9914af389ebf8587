{{- $dispatcher := .Values.dispatcher }}
{{- if has .Release.Namespace .Values.jobNamespaces }}
{{- fail (printf "jobNamespaces includes %q, where jobs could read the agent's token; install the agent in a namespace of its own with --namespace" .Release.Namespace) }}
{{- end }}
{{- if and $dispatcher.insecure $dispatcher.caSecret }}
{{- fail "dispatcher.insecure contradicts dispatcher.caSecret; set one or the other" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "agent.name" . }}
  labels: {{- include "agent.labels" . | nindent 4 }}
spec:
  # A cluster has one agent at a time: a second would displace the first. Jobs run on in between.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "agent.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "agent.labels" . | nindent 8 }}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- if .Values.adopt }}
      {{- /* The agent reads its certificate when it starts. */}}
      {{- $_ := set $annotations "checksum/webhook" (include "agent.webhookCertificates" . | sha256sum) }}
      {{- end }}
      annotations: {{ toJson $annotations }}
    spec:
      serviceAccountName: {{ include "agent.name" . }}
      enableServiceLinks: false  # a Service named dispatcher would set DISPATCHER_ variables
      securityContext: {{ mergeOverwrite (include "agent.security" . | fromYaml) (.Values.podSecurityContext | default dict) | toJson }}
      containers:
        - name: agent
          image: "{{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [dispatcher-agent]
          args:
            - {{ required "set cluster to this cluster's name in the fleet" .Values.cluster | printf "--cluster=%s" | quote }}
            - --heartbeat-file=/tmp/heartbeat
            - --ready-file=/tmp/ready
            - {{ printf "--files-image=%s" .Values.filesImage | quote }}
            - {{ printf "--placeholder-image=%s" .Values.placeholderImage | quote }}
            {{- if not .Values.exec }}
            - --no-exec
            {{- end }}
            {{- if .Values.adopt }}
            - --adopt
            - --webhook-listen=:9443
            - --webhook-certificates=/etc/dispatcher/webhook
            {{- end }}
            {{- range .Values.jobNamespaces }}
            - --job-namespace={{ . }}
            {{- end }}
          env:
            - name: DISPATCHER_ADDRESS
              value: {{ required "set dispatcher.address to the dispatcher's HOST:PORT" $dispatcher.address | quote }}
            - name: DISPATCHER_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ $dispatcher.tokenSecret | quote }}, key: token}
            {{- if $dispatcher.caSecret }}
            - {name: DISPATCHER_CA, value: /etc/dispatcher/ca/ca.crt}
            {{- else if $dispatcher.insecure }}
            - {name: DISPATCHER_INSECURE, value: "1"}
            {{- end }}
          startupProbe:
            {{- include "agent.probe" . | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 60
          # Ready means that it has read its cluster and the dispatcher has accepted it. `helm --wait` waits
          # for this. Two successes rule out an agent that is accepted and exits at once.
          readinessProbe:
            exec:
              command: [test, -e, /tmp/ready]
            timeoutSeconds: 5
            periodSeconds: 3
            successThreshold: 2
          # Only an agent that hangs is restarted: one that is cut off keeps trying by itself.
          livenessProbe:
            {{- include "agent.probe" . | nindent 12 }}
            periodSeconds: 20
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.adopt }}
            - {name: webhook, mountPath: /etc/dispatcher/webhook, readOnly: true}
            {{- end }}
            {{- if $dispatcher.caSecret }}
            - {name: ca, mountPath: /etc/dispatcher/ca, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if .Values.adopt }}
        - {name: webhook, secret: {secretName: {{ include "agent.name" . }}-webhook}}
        {{- end }}
        {{- with $dispatcher.caSecret }}
        - name: ca
          secret:
            secretName: {{ quote . }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
