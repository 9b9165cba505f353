# kubectl tailrace deploy examples/cdc
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: cdc
spec:
  topology: cdc:builder
  source:
    configMap: cdc-code
  kafka:
    bootstrapServers: kafka:9092
