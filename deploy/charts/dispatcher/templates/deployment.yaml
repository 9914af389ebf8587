{{- if and .Values.insecure .Values.tls.secretName }}
{{- fail "insecure contradicts tls.secretName; set one or the other" }}
{{- end }}
{{- $oidc := .Values.oidc | default dict }}
{{- if and (or $oidc.issuer $oidc.clientId $oidc.caSecret) (not (and $oidc.issuer $oidc.clientId)) }}
{{- fail "single sign-on needs both oidc.issuer and oidc.clientId" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "dispatcher.name" . }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  # A second could not open the SQLite file, and on PostgreSQL would stand by and fail its probes.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "dispatcher.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "dispatcher.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false  # only agents talk to Kubernetes
      enableServiceLinks: false  # a Service named dispatcher would set DISPATCHER_ variables
      securityContext: {{ mergeOverwrite (include "dispatcher.security" . | fromYaml) (.Values.podSecurityContext | default dict) | toJson }}
      containers:
        - name: dispatcher
          image: "{{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [dispatcher, serve]
          args:
            - --listen=0.0.0.0:7450
            - --web=0.0.0.0:7451
            - --key-file=/etc/dispatcher/key/key
            {{- with .Values.key.forget }}
            - --forget-key={{ . }}
            {{- end }}
            {{- with .Values.files.url }}
            - {{ printf "--files=%s" . | quote }}
            {{- end }}
            {{- with .Values.retention }}
            - {{ printf "--retention=%s" . | quote }}
            {{- end }}
            {{- if $oidc.issuer }}
            {{- $flags := dict "issuer" $oidc.issuer "client-id" $oidc.clientId "user-claim" $oidc.userClaim "groups-claim" $oidc.groupsClaim "scopes" (join "," $oidc.scopes) }}
            {{- range $flag, $value := $flags }}
            {{- if $value }}
            - {{ printf "--oidc-%s=%s" $flag $value | quote }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- if $oidc.caSecret }}
            - --oidc-ca=/etc/dispatcher/oidc/ca.crt
            {{- end }}
            {{- if .Values.insecure }}
            - --insecure
            {{- else }}
            - --tls-cert=/etc/dispatcher/tls/tls.crt
            - --tls-key=/etc/dispatcher/tls/tls.key
            {{- end }}
          env:
            - {name: DISPATCHER_HOME, value: /var/lib/dispatcher}
            {{- with .Values.database.secretName }}
            - name: DISPATCHER_DATABASE
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.database.secretKey }}}
            {{- end }}
          {{- if .Values.files.url }}
          envFrom:
            - secretRef: {name: {{ required "set files.secretName to a Secret with the bucket's AWS_ variables" .Values.files.secretName | quote }}}
          {{- end }}
          ports:
            - {name: api, containerPort: 7450}
            - {name: web, containerPort: 7451}
          # Loading a large database, or upgrading it, takes a while.
          startupProbe:
            {{- include "dispatcher.probe" . | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            {{- include "dispatcher.probe" . | nindent 12 }}
            periodSeconds: 5
          # It gets over a failed commit by itself, so a restart is the last resort.
          livenessProbe:
            {{- include "dispatcher.probe" . | nindent 12 }}
            periodSeconds: 20
            failureThreshold: 15
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/dispatcher}
            - {name: tmp, mountPath: /tmp}
            - {name: key, mountPath: /etc/dispatcher/key, readOnly: true}
            {{- if $oidc.caSecret }}
            - {name: oidc, mountPath: /etc/dispatcher/oidc, readOnly: true}
            {{- end }}
            {{- if not .Values.insecure }}
            - {name: tls, mountPath: /etc/dispatcher/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: home
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default (include "dispatcher.name" .) | quote }}
        - {name: tmp, emptyDir: {}}
        {{- with $oidc.caSecret }}
        - name: oidc
          secret: {secretName: {{ quote . }}}
        {{- end }}
        - name: key
          secret:
            secretName: {{ include "dispatcher.keySecret" . | quote }}
            defaultMode: 288  # 0440
        {{- if not .Values.insecure }}
        - name: tls
          secret:
            secretName: {{ required "set tls.secretName to a kubernetes.io/tls Secret, or insecure=true" .Values.tls.secretName | quote }}
            defaultMode: 288  # 0440
        {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
