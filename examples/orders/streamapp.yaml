# kubectl tailrace deploy examples/orders
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: orders
spec:
  topology: orders:builder
  source:
    configMap: orders-code
  kafka:
    bootstrapServers: kafka:9092
