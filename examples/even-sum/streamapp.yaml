# kubectl tailrace deploy examples/even-sum
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: even-sum
spec:
  topology: even_sum:builder
  source:
    configMap: even-sum-code
  kafka:
    bootstrapServers: kafka:9092
