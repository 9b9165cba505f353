# kubectl create configmap even-sum-code --from-file=examples/even-sum/even_sum.py
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: even-sum
spec:
  topology: even_sum:builder
  source:
    configMap: even-sum-code
  kafka:
    bootstrapServers: kafka:9092
