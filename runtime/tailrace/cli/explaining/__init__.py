"""What `tailrace explain` makes of a sandbox's run: a document, a view of it, and a test."""
