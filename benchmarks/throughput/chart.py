"""Throughput as an SVG bar chart, legible on light and on dark pages."""

from benchmarks.throughput.engines import ENGINES
from benchmarks.throughput.jobs import JOBS
from benchmarks.throughput.results import Results

COLOURS = {
    "tailrace": "#0b7fd4",
    "release": "#7db8e3",
    "java": "#e0a030",
    "java_tuned": "#c06018",
    "quix": "#8a63c9",
    "loop": "#9aa4ad",
}
WIDTH, LEFT, LONGEST, BAR, GAP = 780, 160, 470, 15, 14


def chart(results: Results) -> str:
    rates = {
        job.title: {
            engine: rate
            for engine in ENGINES
            if (rate := results.median("throughput", job.name, engine, "records_per_second")) is not None
        }
        for job in JOBS.values()
    }
    fastest = max((rate for by_engine in rates.values() for rate in by_engine.values()), default=1)
    shapes, top = [f'<text x="{LEFT}" y="16" font-weight="bold">Thousand records a second, exactly once</text>'], 30
    for title, by_engine in rates.items():
        if not by_engine:
            continue
        middle = top + len(by_engine) * BAR / 2 + 4
        shapes.append(f'<text x="{LEFT - 10}" y="{middle}" text-anchor="end" font-weight="bold">{title}</text>')
        for engine, rate in by_engine.items():
            length = round(rate / fastest * LONGEST, 1)
            label = f"{rate / 1000:,.0f} {ENGINES[engine].title}"
            shapes.append(f'<rect x="{LEFT}" y="{top}" width="{length}" height="{BAR - 2}" fill="{COLOURS[engine]}"/>')
            shapes.append(f'<text x="{LEFT + length + 6:.1f}" y="{top + BAR - 4}">{label}</text>')
            top += BAR
        top += GAP
    style = 'font-family="system-ui, sans-serif" font-size="12" fill="#7d8590"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {top}" {style}>'
    return "\n".join([opening, *shapes, "</svg>\n"])
