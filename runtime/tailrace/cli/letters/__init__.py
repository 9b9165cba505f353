"""The parts of `tailrace dlq`."""
