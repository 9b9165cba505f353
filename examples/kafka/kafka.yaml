# One Kafka broker, for trying Tailrace on a cluster that has none. It has no replication, encryption or
# authentication: do not keep real data in it.
#
#   kubectl apply -f examples/kafka/kafka.yaml
#   kubectl rollout status statefulset/kafka
#
# In the cluster it is kafka:9092, or kafka.<namespace>:9092. To reach it from your machine as localhost:9094:
#
#   kubectl port-forward service/kafka 9094
apiVersion: v1
kind: Service
metadata:
  name: kafka
spec:
  selector:
    app.kubernetes.io/name: kafka
  ports:
    - {name: cluster, port: 9092}
    - {name: forwarded, port: 9094}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kafka
spec:
  serviceName: kafka
  selector:
    matchLabels:
      app.kubernetes.io/name: kafka
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kafka
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: true # gives KAFKA_SERVICE_HOST, an address that holds in every namespace
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kafka
          image: docker.io/apache/kafka:4.4.0
          command:
            - sh
            - -ec
            - |
              cat > /tmp/server.properties <<END
              process.roles=broker,controller
              node.id=1
              controller.quorum.voters=1@127.0.0.1:9093
              controller.listener.names=CONTROLLER
              listeners=CLUSTER://:9092,CONTROLLER://127.0.0.1:9093,FORWARDED://:9094
              advertised.listeners=CLUSTER://${KAFKA_SERVICE_HOST:?the Service must exist first}:9092,FORWARDED://localhost:9094
              listener.security.protocol.map=CLUSTER:PLAINTEXT,CONTROLLER:PLAINTEXT,FORWARDED:PLAINTEXT
              inter.broker.listener.name=CLUSTER
              log.dirs=/var/lib/kafka/data/logs
              auto.create.topics.enable=false
              offsets.topic.replication.factor=1
              offsets.topic.num.partitions=3
              transaction.state.log.replication.factor=1
              transaction.state.log.min.isr=1
              transaction.state.log.num.partitions=3
              share.coordinator.state.topic.replication.factor=1
              group.initial.rebalance.delay.ms=0
              END
              java kafka.tools.StorageTool format --ignore-formatted \
                --cluster-id dGFpbHJhY2UtdGVzdGluZw --config /tmp/server.properties
              exec java -Xmx1g -Dlog4j2.level=INFO kafka.Kafka /tmp/server.properties
          env:
            - {name: CLASSPATH, value: /opt/kafka/libs/*}
            # A short start, and little CPU spent on compiling, matter more here than peak throughput.
            - {name: JAVA_TOOL_OPTIONS, value: -XX:TieredStopAtLevel=1 -XX:+UseSerialGC}
          ports:
            - {name: cluster, containerPort: 9092}
            - {name: forwarded, containerPort: 9094}
          readinessProbe:
            tcpSocket: {port: cluster}
            periodSeconds: 2
          resources:
            requests: {cpu: 250m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/kafka/data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
