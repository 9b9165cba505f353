# kubectl tailrace deploy examples/leaderboard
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
