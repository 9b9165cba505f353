"""What passes between a client, a supervisor and its workers. Nothing here does any I/O."""
