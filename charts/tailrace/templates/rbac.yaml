{{- define "tailrace.rules" -}}
- apiGroups: [tailrace.dev]
  resources: [streamapps]
  verbs: [list, watch, patch]  # patch is for the finalizer
- apiGroups: [tailrace.dev]
  resources: [streamapps/status]
  verbs: [patch]
- apiGroups: [tailrace.dev]
  resources: [streamapps/finalizers]
  verbs: [update]  # for blockOwnerDeletion
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch, create, delete]
- apiGroups: [""]
  resources: [configmaps, services]
  verbs: [get, list, watch, create, patch, delete]  # changing an object's owner takes delete
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, patch, delete]  # patch is for the cluster autoscaler's annotation
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [list, watch, patch, delete]
- apiGroups: [""]
  resources: [secrets, events]
  verbs: [create]
{{- end }}

{{- /* Takes (list $ KIND NAME NAMESPACE RULES), and gives a role and its binding to the operator. */}}
{{- define "tailrace.grant" }}
{{- $root := index . 0 }}{{ $kind := index . 1 }}{{ $name := index . 2 }}{{ $namespace := index . 3 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "tailrace.labels" $root | nindent 4 }}
rules: {{- index . 4 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "tailrace.labels" $root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "tailrace.serviceAccount" $root }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}

{{- define "tailrace.leaseRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "tailrace.fullname" . }}]
  verbs: [get, update]
{{- end }}

{{- $name := include "tailrace.fullname" . }}
{{- if not .Values.serviceAccount.name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tailrace.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.serviceAccount.annotations | nindent 4 }}
{{- end }}

{{- if .Values.rbac.create }}
{{- include "tailrace.grant" (list . "Role" (printf "%s-lease" $name) .Release.Namespace (include "tailrace.leaseRules" .)) }}
{{- range .Values.watchNamespaces }}
{{- include "tailrace.grant" (list $ "Role" $name . (include "tailrace.rules" $)) }}
{{- else }}
{{- include "tailrace.grant" (list . "ClusterRole" $name "" (include "tailrace.rules" .)) }}
{{- end }}

{{- if and .Values.rbac.aggregate (not .Values.watchNamespaces) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-view
  labels: {{- include "tailrace.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [tailrace.dev]
    resources: [streamapps, streamapps/scale, streamapps/status]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-edit
  labels: {{- include "tailrace.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [tailrace.dev]
    resources: [streamapps, streamapps/scale]
    verbs: [create, update, patch, delete, deletecollection]
{{- end }}
{{- end }}
