# kubectl create configmap click-alerts-code --from-file=examples/click-alerts/click_alerts.py
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: click-alerts
spec:
  topology: click_alerts:builder
  source:
    configMap: click-alerts-code
  kafka:
    bootstrapServers: kafka:9092
