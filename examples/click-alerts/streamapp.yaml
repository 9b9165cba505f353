# kubectl tailrace deploy examples/click-alerts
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
