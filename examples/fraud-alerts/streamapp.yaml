# kubectl tailrace deploy examples/fraud-alerts
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: fraud-alerts
spec:
  topology: fraud_alerts:builder
  source:
    configMap: fraud-alerts-code
  kafka:
    bootstrapServers: kafka:9092
