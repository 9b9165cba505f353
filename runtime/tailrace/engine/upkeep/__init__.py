"""What a worker does between turns: report on itself, and look for trouble."""
