# kubectl tailrace deploy examples/batched-scoring
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: batched-scoring
spec:
  topology: batched_scoring:builder
  source:
    configMap: batched-scoring-code
  kafka:
    bootstrapServers: kafka:9092
  config:
    errors.dead.letter.queue.topic.name: unscored-orders
