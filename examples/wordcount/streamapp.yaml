# kubectl tailrace deploy examples/wordcount
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: wordcount
spec:
  topology: wordcount:builder
  source:
    configMap: wordcount-code
  topics:
    - {name: text-input, partitions: 6}
    - {name: word-count-output, partitions: 6}
  replicas: 2
  standbyReplicas: 1
  kafka:
    bootstrapServers: kafka:9092
