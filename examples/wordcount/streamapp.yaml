# kubectl create configmap wordcount-code --from-file=examples/wordcount/wordcount.py
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: wordcount
spec:
  topology: wordcount:builder
  source:
    configMap: wordcount-code
  replicas: 2
  standbyReplicas: 1
  kafka:
    bootstrapServers: kafka:9092
