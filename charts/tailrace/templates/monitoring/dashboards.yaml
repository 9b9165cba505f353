{{- with $dashboards := .Values.monitoring.dashboards }}
{{- if .enabled }}
{{- /* Read, not rendered: Grafana's legends have braces of their own. */}}
{{- range $path, $_ := $.Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tailrace.fullname" $ }}-dashboard-{{ base $path | trimPrefix "tailrace-" | trimSuffix ".json" }}
  namespace: {{ $dashboards.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- mergeOverwrite (include "tailrace.labels" $ | fromYaml) $dashboards.labels | toYaml | nindent 4 }}
  {{- with $dashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{ base $path }}: {{ $.Files.Get $path | quote }}
{{- end }}
{{- end }}
{{- end }}
