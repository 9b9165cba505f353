{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
{{- $labels := mergeOverwrite (include "tailrace.labels" $ | fromYaml) .labels }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "tailrace.fullname" $ }}-apps
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  namespaceSelector:
    {{- with $.Values.watchNamespaces }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: tailrace
      app.kubernetes.io/component: app
  podMetricsEndpoints:
    - port: http
      interval: {{ .interval }}
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_tailrace_dev_app]
          targetLabel: streamapp
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "tailrace.fullname" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "tailrace.selectorLabels" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: {{ .interval }}
      honorLabels: true # a series about an app keeps that app's namespace
{{- end }}
{{- end }}
