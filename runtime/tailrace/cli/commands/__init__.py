"""One module for each command, with a function of its name. `tailrace.cli.main` lists them."""
