apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tailrace.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tailrace.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "tailrace.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "tailrace.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: {{ include "tailrace.serviceAccount" . }}
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tailrace.selectorLabels" . | nindent 14 }}
      containers:
        - name: operator
          image: {{ include "tailrace.image" (list . "operator") | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [tailrace-operator]
          args:
            - --runtime-image={{ include "tailrace.image" (list . "runtime") }}
            - --lease-namespace={{ .Release.Namespace }}
            - --lease-name={{ include "tailrace.fullname" . }}
            - --lease-seconds={{ .Values.leaseSeconds }}
            - --listen=:8080
            {{- range .Values.watchNamespaces }}
            - --namespace={{ . }}
            {{- end }}
          env:
            - name: USER  # kopf asks for the user's name, and an arbitrary uid has none
              value: tailrace
            - {name: TAILRACE_LOG_LEVEL, value: {{ .Values.logLevel }}}
            - {name: TAILRACE_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "tailrace.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tailrace.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tailrace.selectorLabels" . | nindent 6 }}
{{- end }}
