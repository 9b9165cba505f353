"""The parts of `tailrace dev`. The command keeps Kafka up; a session, one for each save, runs the app on it."""
