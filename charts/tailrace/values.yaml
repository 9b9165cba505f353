# The comment above a value is its description: `python -m tools.generate_operator` copies it to the schema and docs.

image:
  # Where `make push` put the images, such as `registry.example/team`.
  registry: ""
  # The tag of both images. Empty: the chart's version.
  tag: ""
  # The operator's pull policy.
  pullPolicy: IfNotPresent
  # Secrets for pulling the operator's image, each as `{name: ...}`. An app names its own in `podTemplate`.
  pullSecrets: []
# The operator's whole image name, in place of `<registry>/tailrace-operator:<tag>`.
operatorImage: ""
# The image of a StreamApp that names none, in place of `<registry>/tailrace-runtime:<tag>`.
runtimeImage: ""

# Operator pods. One holds the Lease and acts; the others wait.
replicas: 2
# How long a leader that dies goes unreplaced.
leaseSeconds: 15
# The namespaces to serve, with a Role in each. Empty: all of them, with a ClusterRole.
watchNamespaces: []
# How much the operator logs.
logLevel: info

crds:
  # Whether this release installs and upgrades the CRD and its admission policy. `helm uninstall` always keeps them.
  install: true
rbac:
  # Whether to create the operator's roles and bindings.
  create: true
  # Whether Kubernetes' `view`, `edit` and `admin` roles cover StreamApps. Only with no `watchNamespaces`.
  aggregate: true
serviceAccount:
  # An existing service account for the operator. Empty: the chart creates one.
  name: ""
  # Annotations for the one that the chart creates.
  annotations: {}

# The operator's resources. The limit leaves room for about a thousand apps.
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}
# The operator pods' security context. On OpenShift, set `runAsUser` and `runAsGroup` to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
# More labels for the operator's pods.
podLabels: {}
# Annotations for the operator's pods.
podAnnotations: {}
# The operator pods' node selector.
nodeSelector: {}
# The operator pods' tolerations.
tolerations: []
# The operator pods' affinity.
affinity: {}
# The operator pods' priority class.
priorityClassName: ""

monitoring:
  podMonitor:
    # Whether to create PodMonitors for the operator and every app. Needs the Prometheus Operator.
    enabled: false
    # Their labels. kube-prometheus-stack ignores one without `release: <its release's name>`.
    labels: {}
    # How often to scrape.
    interval: 30s
  alerts:
    # Whether to create a PrometheusRule with the alerts. Needs the Prometheus Operator.
    enabled: false
    # Its labels. kube-prometheus-stack ignores one without `release: <its release's name>`.
    labels: {}
    # Where you publish docs/runbook.md, for each alert's `runbook_url`.
    runbookUrl: ""
  dashboards:
    # Whether to create the Grafana dashboards, as ConfigMaps.
    enabled: true
    # The labels by which Grafana's sidecar finds them.
    labels: {grafana_dashboard: "1"}
    # Their annotations, such as the sidecar's folder.
    annotations: {}
    # Their namespace. Empty: the release's.
    namespace: ""
