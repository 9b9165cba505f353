"""The chart's Grafana dashboards. `make dashboards` writes them; the JSON is committed, and a test finds drift."""

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from tools import ROOT
from tools.dashboards import app, fleet, operator, state

DIRECTORY = ROOT / "charts" / "tailrace" / "dashboards"


def files() -> dict[str, str]:
    """Each dashboard's JSON, by file name."""
    encoder = JSONEncoder(sort_keys=True, indent=2)
    dashboards = (module.dashboard().build() for module in (fleet, app, state, operator))
    return {f"{dashboard.uid}.json": encoder.encode(dashboard) + "\n" for dashboard in dashboards}
