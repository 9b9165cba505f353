# kubectl tailrace deploy examples/deduplication
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: deduplication
spec:
  topology: deduplication:builder
  source:
    configMap: deduplication-code
  kafka:
    bootstrapServers: kafka:9092
