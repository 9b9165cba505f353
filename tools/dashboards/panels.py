"""The few kinds of panel that the dashboards are made of, in one style."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple, TypeVar

from grafana_foundation_sdk.builders import bargauge, prometheus, stat, table, timeseries
from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = common.DataSourceRef("prometheus", "${datasource}")

Panel = stat.Panel | timeseries.Panel | bargauge.Panel | table.Panel
AnyPanel = TypeVar("AnyPanel", stat.Panel, timeseries.Panel, bargauge.Panel, table.Panel)

Colours = Mapping[float | None, str]
"""Each colour by the value from which it applies. The first key is None."""

NEUTRAL: Colours = {None: "text"}
RED_UNLESS_ZERO: Colours = {None: "green", 1: "red"}
BLUE_UNLESS_ZERO: Colours = {None: "green", 1: "blue"}

Words = Mapping[int, tuple[str, str]]
"""The text and colour in which to show a value."""


class Column(NamedTuple):
    title: str
    query: str
    unit: str = "short"
    colours: Colours = NEUTRAL
    words: Words | None = None


def figure(
    title: str,
    description: str,
    query: str,
    *,
    unit: str = "short",
    colours: Colours = NEUTRAL,
    words: Words | None = None,
    absent: str = "unknown",
) -> stat.Panel:
    """The value now. An instant query, so that a figure that has gone is not shown from the past."""
    return (
        _described(stat.Panel(), title, description, unit, colours, absent)
        .height(4)
        .with_target(_query(0, query).instant())
        .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(common.BigValueGraphMode.NONE)
        .color_mode(common.BigValueColorMode.VALUE if words is None else common.BigValueColorMode.BACKGROUND)
        .mappings(_mappings(words))
    )


def graph(
    title: str,
    description: str,
    queries: Mapping[str, str],
    *,
    unit: str = "short",
    stacked: bool = False,
    limit: float | None = None,
    absent: str = "No data",
) -> timeseries.Panel:
    """Lines over time: `queries` by their legends. `limit` draws a dashed line where trouble starts."""
    colours: Colours = NEUTRAL if limit is None else {None: "transparent", limit: "red"}
    panel = (
        _described(timeseries.Panel(), title, description, unit, colours, absent)
        .height(8)
        .min(0)
        .color_scheme(builders.FieldColor().mode(models.FieldColorModeId.PALETTE_CLASSIC))
        .fill_opacity(40 if stacked else 8)
        .show_points(common.VisibilityMode.NEVER)
        .legend(options.VizLegendOptions().show_legend(True).placement(common.LegendPlacement.BOTTOM))
        .tooltip(options.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI).sort(common.SortOrder.DESCENDING))
    )
    if stacked:
        panel.stacking(options.StackingConfig().mode(common.StackingMode.NORMAL))
    if limit is not None:
        panel.thresholds_style(options.GraphThresholdsStyleConfig().mode(common.GraphThresholdsStyleMode.DASHED))
    for index, (legend, query) in enumerate(queries.items()):
        panel.with_target(_query(index, query).range().legend_format(legend))
    return panel


def bars(title: str, description: str, query: str, *, legend: str, colours: Colours, absent: str) -> bargauge.Panel:
    """A bar for each series, whose value is a fraction."""
    return (
        _described(bargauge.Panel(), title, description, "percentunit", colours, absent)
        .height(8)
        .min(0)
        .max(1)
        .with_target(_query(0, query).instant().legend_format(legend))
        .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
        .orientation(common.VizOrientation.HORIZONTAL)
        .display_mode(common.BarGaugeDisplayMode.BASIC)
    )


def listing(
    title: str,
    description: str,
    labels: Mapping[str, str],
    columns: Sequence[Column],
    *,
    link: tuple[str, str] | None = None,
    absent: str = "-",
) -> table.Panel:
    """A row for each set of `labels` (names and titles), by which every column's query must aggregate.

    `link` is the title of a column and the address to which it leads.
    """
    # Grafana names the value's field after its query only where there are several.
    values = [f"Value #{letter}" for letter in ascii_uppercase[: len(columns)]] if len(columns) > 1 else ["Value"]
    titles = {**labels, **{field: column.title for field, column in zip(values, columns, strict=True)}}
    order = {field: index for index, field in enumerate(titles)}
    organize = {"excludeByName": {"Time": True}, "renameByName": titles, "indexByName": order}
    panel = (
        _described(table.Panel(), title, description, "none", NEUTRAL, absent)
        .height(8)
        .with_transformation(models.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(models.DataTransformerConfig(id_val="organize", options=organize))
    )
    for index, column in enumerate(columns):
        panel.with_target(_query(index, column.query).instant().format(PromQueryFormat.TABLE))
        settings = {
            "unit": column.unit,
            "thresholds": _thresholds(column.colours).build(),
            "mappings": _mappings(column.words),
            "custom.cellOptions": {"type": "color-text"},
        }
        panel.override_by_name(column.title, [models.DynamicConfigValue(*setting) for setting in settings.items()])
    if link is not None:
        panel.override_by_name(link[0], [models.DynamicConfigValue("links", [{"title": "Open", "url": link[1]}])])
    return panel


def _described(panel: AnyPanel, title: str, description: str, unit: str, colours: Colours, absent: str) -> AnyPanel:
    return (
        panel.title(title)
        .description(description)
        .datasource(DATASOURCE)
        .unit(unit)
        .no_value(absent)
        .thresholds(_thresholds(colours))
        .color_scheme(builders.FieldColor().mode(models.FieldColorModeId.THRESHOLDS))
    )


def _query(index: int, expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(ascii_uppercase[index]).datasource(DATASOURCE).expr(expression)


def _thresholds(colours: Colours) -> builders.ThresholdsConfig:
    steps = [models.Threshold(value, colour) for value, colour in colours.items()]
    return builders.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps)


def _mappings(words: Words | None) -> list[models.ValueMapping]:
    if words is None:
        return []
    return [models.ValueMap({str(value): models.ValueMappingResult(*shown) for value, shown in words.items()})]
