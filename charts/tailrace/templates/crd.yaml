{{- /* A template, not a file in crds/, which Helm would install once and never upgrade. */}}
{{- if .Values.crds.install }}
{{- $crd := .Files.Get "files/streamapps.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- $_ := set $crd.metadata "labels" (include "tailrace.labels" . | fromYaml) }}
{{- toYaml $crd }}
{{- end }}
