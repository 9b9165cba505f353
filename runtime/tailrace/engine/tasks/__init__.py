"""One task: records in, results and changelog records out. No broker, so the test driver runs the same code."""
