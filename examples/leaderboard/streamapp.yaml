# kubectl create configmap leaderboard-code --from-file=examples/leaderboard/leaderboard.py
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: leaderboard
spec:
  topology: leaderboard:builder
  source:
    configMap: leaderboard-code
  kafka:
    bootstrapServers: kafka:9092
