# kubectl create configmap cdc-enrichment-code --from-file=examples/cdc-enrichment/cdc_enrichment.py
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: cdc-enrichment
spec:
  topology: cdc_enrichment:builder
  source:
    configMap: cdc-enrichment-code
  kafka:
    bootstrapServers: kafka:9092
