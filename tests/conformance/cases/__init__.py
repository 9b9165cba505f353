"""The catalogue: every operator as a small topology, with the inputs that try it. Needs no Java."""

from . import aggregations, defects, joins, processors, stateless, table_joins, tables, windows  # noqa: F401
from .case import CASES, Case

LIKE_JAVA = {name: case for name, case in CASES.items() if case.model is None}
DEFECTS = {name: case for name, case in CASES.items() if case.model is not None}

__all__ = ["CASES", "DEFECTS", "LIKE_JAVA", "Case"]
