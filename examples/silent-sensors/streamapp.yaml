# kubectl tailrace deploy examples/silent-sensors
apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: silent-sensors
spec:
  topology: silent_sensors:builder
  source:
    configMap: silent-sensors-code
  kafka:
    bootstrapServers: kafka:9092
  config:
    errors.dead.letter.queue.topic.name: bad-readings
