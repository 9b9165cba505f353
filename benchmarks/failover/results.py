"""The figures of a run: saved as JSON, and shown as the table in docs/coordination.md."""

import re
from pathlib import Path
from typing import Self

import msgspec

from benchmarks.failover.events import AT_LEAST, Figures
from benchmarks.failover.fleet import ENGINES

ROOT = Path(__file__).parents[2]
SAVED, PAGE = ROOT / "benchmarks/results/failover.json", ROOT / "docs/coordination.md"
BEGIN, END = "<!-- results: written by python -m benchmarks.failover --save -->", "<!-- end of results -->"

ROWS = (
    ("sigterm", "quiet_gap", "No fault: gap", ""),
    ("sigterm", "gap", "SIGTERM: gap", "under 0.5"),
    ("scale_out", "gap", "Scale-out: gap", "under 0.5"),
    ("rolling_restart", "gap", "Rolling restart: gap", "under 0.5"),
    ("kill", "gap", "`kill -9` of a pod: gap", "under 2"),
    ("kill_leader", "gap", "`kill -9` of the leader's pod: gap", "under 2"),
    ("freeze", "gap", "A frozen pod: gap", "under 11"),
    ("freeze_leader", "gap", "The leader's pod frozen: gap", "under 11"),
    ("large_state", "first_output", "Restart on 2 million keys: first output", "under 2"),
    ("scale_out", "until_it_works", "A new worker: until it carries its share", "under 5"),
    ("large_state", "restored_per_second", "Restore onto an empty disk: records a second", "Java's"),
)


class Results(msgspec.Struct):
    hardware: str
    runs: dict[str, list[Figures]] = {}
    """By `engine/event`. A run that failed has only the figures that it got as far as."""

    def over_saved(self) -> Self:
        """With the saved runs of the events that were not measured now, if they are from the same hardware."""
        saved = msgspec.json.decode(SAVED.read_bytes(), type=Results) if SAVED.exists() else self
        return type(self)(self.hardware, (saved.runs if saved.hardware == self.hardware else {}) | self.runs)

    def save(self) -> None:
        SAVED.write_bytes(msgspec.json.format(msgspec.json.encode(self, order="sorted"), indent=1) + b"\n")
        between, section = f"{re.escape(BEGIN)}.*{re.escape(END)}", f"{BEGIN}\n{self.table()}\n{END}"
        page, found = re.subn(between, lambda _: section, PAGE.read_text(), flags=re.DOTALL)
        if found != 1:
            raise SystemExit(f"{PAGE} needs these two lines, to put the results between:\n{BEGIN}\n{END}")
        PAGE.write_text(page)

    def table(self) -> str:
        lines = [f"Measured on {self.hardware}. The broker shares the cores.", ""]
        lines += ["| Event (seconds) | Aim | Tailrace | Java, defaults | Java, tuned |", "|---|---|--:|--:|--:|"]
        for event, figure, title, aim in ROWS:
            cells = [_cell(self.runs.get(f"{engine}/{event}", []), figure) for engine in ENGINES]
            if any(cells):
                lines.append(f"| {' | '.join((title, aim, *cells))} |")
        return "\n".join(lines)


def _cell(runs: list[Figures], figure: str) -> str:
    """The best and the worst of the runs."""
    values, bounds = (sorted(run[name] for run in runs if name in run) for name in (figure, figure + AT_LEAST))
    texts = [f"{value:,.0f}" if value > 1000 else f"{value:.2f}" for value in values]
    texts += [f"over {bound:.0f}" for bound in bounds]
    texts += ["failed"] * (len(runs) - len(texts))
    return " to ".join(dict.fromkeys(texts[:1] + texts[-1:]))
