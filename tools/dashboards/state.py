"""One app's state: how big is it, and why is the restart slow?"""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from tools.dashboards.layout import Line, app_variables, page
from tools.dashboards.panels import BLUE_UNLESS_ZERO, RED_UNLESS_ZERO, Column, bars, figure, graph, listing
from tools.dashboards.queries import ACTIVE, DISK_USED, ONE_APP, RECORD_RATE, RESTORING

series, rate = ONE_APP.series, ONE_APP.rate

COPY = "{{task}} {{role}} on {{pod}}"
IDLE = "Nothing is restoring"
DONE, LEFT = series("restoration_done_records"), series("restoration_remaining_records")
ENTRIES, BYTES = series("store_entries", ACTIVE), series("store_bytes", ACTIVE)


def dashboard() -> Dashboard:
    return page(
        "state",
        "State and restoration",
        "One StreamApp's stores, standbys, restorations and disks.",
        app_variables(),
        {"Now": [_answers()], "Restoration": _restoration(), "Stores": _stores(), "Disks and RocksDB": _disks()},
    )


def _answers() -> Line:
    return [
        figure(
            "Restoring",
            "Tasks, standbys and warm-ups that are catching up. Only an active one holds processing back.",
            f"sum({series('tasks', RESTORING)})",
            colours=BLUE_UNLESS_ZERO,
        ),
        figure(
            "Time left",
            "For the slowest restoration, at its present pace.",
            f"max({series('restoration_remaining_seconds')})",
            unit="s",
            colours={None: "blue", 600: "orange"},
            absent="-",
        ),
        figure(
            "Standby lag",
            "Changelog offsets that the furthest-behind standby would replay if it took over now.",
            f"max({series('standby_lag_records')})",
            colours={None: "green", 10_000: "orange"},
            absent="No standbys",
        ),
        figure("Entries", "In all stores, without standbys; an estimate for stores on disk.", f"sum({ENTRIES})"),
        figure("Size", "Of all stores, without standbys.", f"sum({BYTES})", unit="bytes"),
        figure(
            "Fullest disk",
            "Raise spec.storage.size to grow the volumes.",
            f"max({ONE_APP.disk_used()})",
            unit="percentunit",
            colours=DISK_USED,
        ),
    ]


def _restoration() -> list[Line]:
    return [
        [
            bars(
                "Progress",
                "The share of its changelogs that each restoring copy has read.",
                f"{DONE} / ({DONE} + {LEFT} > 0)",
                legend=COPY,
                colours={None: "blue"},
                absent=IDLE,
            ),
            graph(
                "Left to restore", "Changelog offsets. A flat line is a stuck restoration.", {COPY: LEFT}, absent=IDLE
            ),
        ],
        [
            graph(
                "Pace",
                "Changelog records applied by each pod, for its standbys too.",
                {"{{pod}}": f"sum by (pod) ({rate('restored_records_total')})"},
                unit=RECORD_RATE,
            ),
            graph(
                "Standby lag by task",
                "Changelog offsets that each standby or warm-up has yet to read; the 20 worst.",
                {COPY: f"topk(20, {series('standby_lag_records')})"},
                absent="No standbys",
            ),
        ],
    ]


def _stores() -> list[Line]:
    hits = f"sum by (store) ({rate('store_cache_hits_total')})"
    misses = f"sum by (store) ({rate('store_cache_misses_total')})"
    hit_ratio = f"{hits} / ({hits} + {misses} > 0)"
    return [
        [
            listing(
                "Stores",
                "Join and window stores too. A task far larger than its share means skewed keys.",
                {"store": "Store"},
                [
                    Column("Entries", f"sum by (store) ({ENTRIES})"),
                    Column("Size", f"sum by (store) ({BYTES})", "bytes"),
                    Column("Largest task", f"max by (store) ({BYTES})", "bytes"),
                    Column("Size with standbys", f"sum by (store) ({series('store_bytes')})", "bytes"),
                    Column("Cache hits", hit_ratio, "percentunit"),
                ],
            )
        ],
        [
            graph("Entries by store", "Without standbys.", {"{{store}}": f"sum by (store) ({ENTRIES})"}),
            graph("Size by store", "Without standbys.", {"{{store}}": f"sum by (store) ({BYTES})"}, unit="bytes"),
            graph(
                "Cache hits",
                "Reads answered without decoding. If it is low and the app is busy, give the pods more memory.",
                {"{{store}}": hit_ratio},
                unit="percentunit",
            ),
        ],
    ]


def _disks() -> list[Line]:
    def total(metric: str) -> str:
        return f"sum({series(f'rocksdb_{metric}')})"

    return [
        [
            graph("Disk used", "Each pod's volume.", {"{{pod}}": ONE_APP.disk_used()}, unit="percentunit", limit=0.9),
            graph(
                "RocksDB on disk",
                "Its files, and the bytes that compaction has yet to rewrite.",
                {"files": total("sst_bytes"), "awaiting compaction": total("pending_compaction_bytes")},
                unit="bytes",
            ),
            graph(
                "RocksDB in memory",
                "Memtables and indexes of all stores, and the largest block cache (a worker's stores share one).",
                {
                    "memtables": total("memtable_bytes"),
                    "indexes and filters": total("table_readers_bytes"),
                    "largest block cache": f"max({series('rocksdb_block_cache_bytes')})",
                },
                unit="bytes",
            ),
        ],
        [
            figure("Compactions running", "In all tasks.", total("running_compactions")),
            figure(
                "Tasks with writes stopped",
                "RocksDB stops writes when compaction cannot keep up: the disk is too slow.",
                total("write_stopped"),
                colours=RED_UNLESS_ZERO,
            ),
            figure(
                "Background errors",
                "Flushes or compactions that failed, most often on a full disk.",
                total("background_errors"),
                colours=RED_UNLESS_ZERO,
            ),
        ],
    ]
