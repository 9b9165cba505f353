"""A store as a caller sees it from anywhere: typed rows, whichever instance owns them.

`tailrace.client` gives these over HTTP, and `Application.query` within one of the app's own processes.
"""

from tailrace.queries.retrying import QueryError
from tailrace.queries.rows import Row, WindowRow
from tailrace.queries.views import AsyncStoreView, StoreView

__all__ = ["AsyncStoreView", "QueryError", "Row", "StoreView", "WindowRow"]
