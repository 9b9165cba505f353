"""The catalogue: every operator as a small topology, with the inputs that try it. Needs no Java."""

from . import aggregations, joins, processors, stateless, table_joins, tables, windows
from .case import CASES, Case

__all__ = ["CASES", "Case", "aggregations", "joins", "processors", "stateless", "table_joins", "tables", "windows"]
