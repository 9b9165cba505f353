"""The `tailrace` command. `main.COMMANDS` lists its parts; each is a function that typer turns into a command."""
