"""A worker process: it runs the engine, and answers the supervisor from other threads."""
