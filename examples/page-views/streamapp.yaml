# kubectl tailrace deploy examples/page-views
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: page-views
spec:
  topology: page_views:builder
  source:
    configMap: page-views-code
  kafka:
    bootstrapServers: kafka:9092
