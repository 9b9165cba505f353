{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $rules := $.Files.Get "alerts/rules.yaml" | fromYaml }}
{{- with $runbook := .runbookUrl }}
{{- range $rules.groups }}
{{- range .rules }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $runbook (lower .alert)) }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "tailrace.fullname" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- mergeOverwrite (include "tailrace.labels" $ | fromYaml) .labels | toYaml | nindent 4 }}
spec:
  {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}
