"""Everything that talks to Kafka. No other package opens a confluent-kafka client.

The engine comes in through `supplier.py`, which implements its port.
"""
