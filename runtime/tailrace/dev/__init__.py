"""What runs only on a developer's machine: a JVM, a local Kafka and a schema registry."""
