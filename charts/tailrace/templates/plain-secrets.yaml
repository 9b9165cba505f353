{{- /* It belongs to the CRD, and so is kept with it. Kubernetes 1.29 has no admission policies by default. */}}
{{- if and .Values.crds.install (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- range .Files.Get "files/plain-secrets.yaml" | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- $_ := set $object.metadata "labels" (include "tailrace.labels" $ | fromYaml) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
