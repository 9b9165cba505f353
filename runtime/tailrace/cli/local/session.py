"""One run of the app under `tailrace dev`, from the sample input on."""

import os
import signal
import sys
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import msgspec
from rich.live import Live

from tailrace.cli.apps import App
from tailrace.cli.local.running_app import RunningApp
from tailrace.cli.local.setting import Setting
from tailrace.cli.local.topics import Topics
from tailrace.cli.local.view import Panel, print_record
from tailrace.cli.output import status_view
from tailrace.cli.output.escaping import write_any_script
from tailrace.cli.output.failures import FAILED, as_exit_status
from tailrace.cli.output.terminal import err, out
from tailrace.cli.records.topic_serdes import topic_text
from tailrace.config import Config
from tailrace.engine.restore.state_directory import DirectoryInUse, StateDirectory
from tailrace.errors import TailraceError
from tailrace.kafka.records import read
from tailrace.spec.status import PodStatus, Reason, Severity
from tailrace.times import wall_clock_ms

# The app is alone on its broker, and nothing of an earlier session is worth protecting.
_ALONE = {"num.standby.replicas": "0", "replication.factor": "1", "tailrace.allow.state.loss": "true"}
_PATIENCE_WITH_PROBLEMS = 15
_SAVE_TO_RETRY = "Save a file to try again."


class Session:
    def __init__(self, setting: Setting) -> None:
        self.app = App.find(setting.manifest)
        own = {name: value for name, value in self.app.properties.items() if name != "topic.min.insync.replicas"}
        state = {"state.dir": str(Path(setting.scratch) / "state")}
        self.config = Config.parse({"num.stream.threads": 1, **own, **_ALONE, **state, **setting.properties})
        self._blueprint = self.app.blueprint(self.config)
        self.topics = Topics(setting, self.config, self._blueprint, self.app.directory)

    def output(self, *, follow: bool) -> Iterator[dict[str, Any]]:
        texts = {topic: topic_text(self._blueprint, topic, "writer") for topic in self.topics.outputs}
        for message in read(self.config, texts, follow=follow):
            yield texts[message.topic() or ""].show(message)


def run_once(setting: Setting) -> bool:
    """Says whether `on_error` has left anything out."""
    session = Session(setting)
    session.topics.prepare()
    err.print(f"Running {session.config.application_id}")
    with RunningApp(setting, session.app, session.config, log_level="warning") as app:
        status = _wait_until_done(app, session.topics)
    printed = 0
    for record in session.output(follow=False):
        print_record(record, as_json=setting.as_json)
        printed += 1
    if printed == 0:
        err.print("The app wrote no output.")
    sys.stdout.flush()  # or, in a pipe, the output would come after the drops
    _print_drops(status)
    return any(worker.counters.dropped.get(why) for worker in status.workers for why in ("skipped", "dead_letter"))


def _print_drops(status: PodStatus) -> None:
    drops = status_view.drops([status])
    err.print(drops if drops.row_count else "No records were dropped.")
    for problem in status.problems:
        if problem.reason in (Reason.LATE_RECORDS, Reason.RECORDS_LEFT_OUT):
            err.print(status_view.problem_line(problem))


def _wait_until_done(app: RunningApp, topics: Topics) -> PodStatus:
    """Gives a status that has counted all of the input."""
    healthy_at, done_at = time.monotonic(), None
    with err.status("Starting") as progress:
        while True:
            running, status = app.running, app.status()
            app.relay_log()
            if not running:
                raise TailraceError("The app ended before it had processed its input.")
            errors = [] if status is None else [each for each in status.problems if each.severity == Severity.ERROR]
            if not errors:
                healthy_at = time.monotonic()
            elif errors[0].reason == Reason.RECORD_FAILED or time.monotonic() - healthy_at > _PATIENCE_WITH_PROBLEMS:
                raise TailraceError(errors[0].message)
            backlog = topics.backlog() if status is not None and status.ready else None
            if done_at is None and backlog == 0 and topics.outputs_are_visible():
                done_at = wall_clock_ms()
            if done_at is not None and status is not None and _was_counted_after(status, done_at):
                return status
            if backlog is not None:
                progress.update(f"Processing: {backlog:,} to go")
            time.sleep(0.2)


def _was_counted_after(status: PodStatus, time_ms: int) -> bool:
    return all(worker.counted_at is not None and worker.counted_at > time_ms for worker in status.workers)


def run_live(setting: Setting) -> None:
    """Until SIGTERM."""
    session = Session(setting)
    session.topics.prepare()
    with suppress(DirectoryInUse):  # the reset has made this state void, so deleting it only spares a warning
        StateDirectory(session.config).delete_all_state()
    addresses = f"Console {setting.url}/console   Kafka {session.config.bootstrap_servers}   Ctrl-C stops"
    panel, stopping = Panel(addresses), threading.Event()
    in_place = out.is_terminal and err.is_terminal and not setting.as_json
    with RunningApp(setting, session.app, session.config, log_level="info") as app, ExitStack() as stack:
        if in_place:
            stack.enter_context(Live(panel, console=err, transient=True))
        else:
            err.print(addresses)
        watcher = threading.Thread(target=_watch, args=(app, panel, setting, stopping))
        watcher.start()
        stack.callback(watcher.join)
        stack.callback(stopping.set)
        for record in session.output(follow=True):
            if in_place:
                panel.add(record)
            else:
                print_record(record, as_json=setting.as_json)
                sys.stdout.flush()
        while True:  # the app has no output topic
            signal.pause()


def _watch(app: RunningApp, panel: Panel, setting: Setting, stopping: threading.Event) -> None:
    opened = Path(setting.scratch) / "console-opened"  # outlives the session, so that a save opens no new tab
    while not stopping.wait(0.3):
        running, panel.status = app.running, app.status()
        app.relay_log()
        if not running:
            err.print(f"The app has ended. {_SAVE_TO_RETRY}", style="red")
            os.kill(os.getpid(), signal.SIGTERM)
            return
        if setting.open_console and panel.status is not None and not opened.exists():
            opened.touch()
            webbrowser.open(f"{setting.url}/console")


if __name__ == "__main__":
    write_any_script()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with as_exit_status(), suppress(BrokenPipeError):
            run_live(msgspec.json.decode(sys.argv[1], type=Setting))
    except SystemExit as ended:
        if ended.code == FAILED:
            err.print(_SAVE_TO_RETRY)
