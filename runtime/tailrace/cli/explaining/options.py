"""The options of `explain`, for `tailrace` and `kubectl tailrace` alike."""

from typing import Annotated

import typer

Debug = Annotated[bool, typer.Option("--pdb", help="Open the debugger where it fails.")]
AsTest = Annotated[bool, typer.Option("--as-test", help="Write a test of this record, with the rows that it read.")]
CallSteps = Annotated[bool, typer.Option("--yes", "-y", help="Call steps with side effects without asking.")]
CallNoStep = Annotated[bool, typer.Option("--dry-run", help="Call no step with side effects.")]
