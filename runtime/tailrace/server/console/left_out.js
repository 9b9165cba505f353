// Recent dead letters and skips, by cause.

import { sum } from "./figures.js";
import { byId, count, el, instant, show, table } from "./page.js";

const COLUMNS = [["Step"], ["Cause", "wide"], ["Became"], ["Records", "number"], ["Latest"], ["When", "time"]];
const ACTIONS = { dead_letter: "dead letter" };

export function showLeftOut({ pods, workers, allHeard }) {
  byId("left-out-when").textContent = pods.length === 0 ? "as last heard" : `by each cause seen in the last 15 minutes${allHeard ? "" : "; some workers do not answer"}`;
  if (pods.length === 0) return;
  const latestFirst = workers.flatMap((worker) => worker.left_out ?? []).sort((a, b) => b.last_at - a.last_at);
  const causes = Map.groupBy(latestFirst, ({ action, kind, failure }) => JSON.stringify([action, kind, failure.step, causeOf(failure)]));
  byId("left-out").hidden = causes.size === 0;
  show(byId("causes"), table(COLUMNS, [...causes.values()].map(row)));
}

const causeOf = ({ type, file, line }) => (file == null ? type : `${type} at ${file.split("/").at(-1)}:${line}`);

function row(parts) {
  const [{ action, kind, failure, last_at: last }] = parts;
  const first = Math.min(...parts.map((part) => part.first_at));
  return [
    failure.step == null ? "–" : el("code", failure.step),
    causeOf(failure),
    ACTIONS[action] ?? action,
    count(sum(parts.map((part) => part.count))),
    failure.offset == null ? kind : el("code", `${failure.topic}/${failure.partition}@${failure.offset}`),
    [...new Set([first, last].map((at) => instant(at - (at % 1000))))].join(" to "),
  ];
}
