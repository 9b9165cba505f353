# kubectl create configmap batched-scoring-code --from-file=examples/batched-scoring/batched_scoring.py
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
