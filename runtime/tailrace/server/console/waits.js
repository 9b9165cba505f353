// Which tasks wait for which, to keep the order of a repartition, and why.

import { byId, duration, el, show, table } from "./page.js";

const COLUMNS = [["Task"], ["Waits for"], ["Which", "wide"], ["Repartition"], ["For", "number"]];
const REASONS = {
  behind: "is working through a backlog",
  not_running: "has input and commits nothing",
  parked: "is parked",
  open_transaction: "is behind a producer's open transaction",
  holding_results: "is holding results back",
};

export function showWaits(tasks) {
  const waiting = tasks.filter((task) => task.waiting).sort((a, b) => a.id.localeCompare(b.id, "en", { numeric: true }));
  byId("waits").hidden = waiting.length === 0;
  const cells = waiting.map(({ id, waiting: wait }) => [
    el("code", id),
    el("code", wait.task),
    REASONS[wait.reason] ?? wait.reason,
    `${wait.paused ? "writes" : "reads"} ${wait.topic}`,
    duration(wait.seconds),
  ]);
  show(byId("waiting"), table(COLUMNS, cells));
}
