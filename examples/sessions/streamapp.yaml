# kubectl tailrace deploy examples/sessions
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: sessions
spec:
  topology: sessions:builder
  source:
    configMap: sessions-code
  kafka:
    bootstrapServers: kafka:9092
