# kubectl create configmap fraud-alerts-code --from-file=examples/fraud-alerts/fraud_alerts.py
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
