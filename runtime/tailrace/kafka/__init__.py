"""Everything that talks to Kafka. No other package opens a confluent-kafka client."""
