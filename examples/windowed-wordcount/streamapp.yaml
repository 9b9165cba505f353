# kubectl tailrace deploy examples/windowed-wordcount
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: windowed-wordcount
spec:
  topology: windowed_wordcount:builder
  source:
    configMap: windowed-wordcount-code
  kafka:
    bootstrapServers: kafka:9092
