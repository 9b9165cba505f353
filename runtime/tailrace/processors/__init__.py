"""What each node of a topology does with a record. Nothing here knows Kafka, RocksDB or the wall clock."""
