# kubectl create configmap nexmark-code --from-file=examples/nexmark/nexmark.py
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: nexmark
spec:
  topology: nexmark:builder
  source:
    configMap: nexmark-code
  kafka:
    bootstrapServers: kafka:9092
