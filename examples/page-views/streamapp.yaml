# kubectl create configmap page-views-code --from-file=examples/page-views/page_views.py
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
