"""The `tailrace` command. `commands/` has one module for each; the rest is what they share."""
