# kubectl create configmap orders-code --from-file=examples/orders/orders.py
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
