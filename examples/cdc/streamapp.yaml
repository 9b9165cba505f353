# kubectl create configmap cdc-code --from-file=examples/cdc/cdc.py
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
