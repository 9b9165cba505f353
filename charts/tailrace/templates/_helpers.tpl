{{- define "tailrace.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-tailrace" .Release.Name) (contains "tailrace" .Release.Name) -}}
{{- printf "%s-operator" ($name | trimSuffix "-operator" | trunc 44 | trimSuffix "-") -}}
{{- end -}}

{{- define "tailrace.selectorLabels" -}}
app.kubernetes.io/name: tailrace-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "tailrace.labels" -}}
{{ include "tailrace.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "tailrace.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "tailrace.fullname" .) -}}
{{- end -}}

{{/* Takes (list $ "operator") or (list $ "runtime"). */}}
{{- define "tailrace.image" -}}
{{- $root := first . -}}
{{- $image := $root.Values.image -}}
{{- $name := printf "tailrace-%s:%s" (last .) ($image.tag | default $root.Chart.AppVersion | toString) -}}
{{- $default := ternary $name (printf "%s/%s" (trimSuffix "/" $image.registry) $name) (empty $image.registry) -}}
{{- get $root.Values (printf "%sImage" (last .)) | default $default -}}
{{- end -}}
