# kubectl tailrace deploy examples/cdc-enrichment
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
