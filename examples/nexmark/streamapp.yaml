# kubectl tailrace deploy examples/nexmark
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
