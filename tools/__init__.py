"""The project's own tooling, run through `make`. Not part of the distribution."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
