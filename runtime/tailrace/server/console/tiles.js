// The five figures at the top.

import { progress, sum } from "./figures.js";
import { bar, byId, bytes, count, duration, el, percent, plural, rate, show, svg, UNKNOWN } from "./page.js";

const TREND_POINTS = 60;
const trends = new Map();

/** `nodes` are the topology's, once it is known. */
export function showTiles(summary, rates, nodes) {
  show(byId("tiles"), input(summary, rates, nodes), lag(summary), busy(summary), tasks(summary), state(summary));
}

function input(summary, rates, nodes) {
  if (nodes == null) return tile("Input", UNKNOWN);
  const sources = nodes.filter((node) => node.kind === "source" && !node.internal && node.subtopology != null);
  const topics = [...new Set(sources.flatMap(summary.topicsOf))];
  const flow = rates.of((counters) => sum(topics.map((topic) => counters.records_in[topic] ?? 0)));
  return tile("Input", rate(flow), flow != null && `from ${plural(topics.length, "topic")}`, trend("input", flow));
}

function lag({ lag: records, lagSeconds }) {
  const note = records === 0 ? "caught up" : records != null && lagSeconds != null && `${duration(lagSeconds)} behind`;
  return tile("Lag", count(records), note, trend("lag", records));
}

function busy({ pods, workers, isLive }) {
  const total = isLive ? sum(pods.flatMap((pod) => pod.workers.map(() => pod.busy_fraction))) : null;
  const mean = total == null || workers.length === 0 ? null : total / workers.length;
  return tile("Busy", percent(mean), pods.length > 0 && `${plural(workers.length, "worker")} in ${plural(pods.length, "pod")}`, trend("busy", mean, 1));
}

function tasks({ tasks: all, active, expected, allHeard }) {
  const placed = `${active.length} of ${expected ?? "?"}`;
  if (!allHeard) return tile("Tasks", UNKNOWN, active.length > 0 && `${placed} answer`);
  const parked = active.filter((task) => task.state === "parked").length;
  return tile("Tasks", placed, parked > 0 ? el("span.state.bad", `${parked} parked`) : `and ${plural(all.length - active.length, "standby")}`);
}

function state(summary) {
  if (summary.restorations.length === 0) return tile("State", bytes(summary.bytes), summary.isWhole && "nothing is restoring");
  const { fraction, seconds } = summary.allHeard ? progress(summary.restorations) : {};
  return tile("Restoring", percent(fraction), seconds != null && `${duration(Math.ceil(seconds))} left`, bar(fraction));
}

function tile(label, figure, note, picture) {
  const element = el("div.tile.card", el("div.caption", label), el(`div.figure.${figure === UNKNOWN ? "unknown" : ""}`, figure), el("div.note", note), picture);
  element.dataset.tile = label;
  return element;
}

/** It starts again after a gap, since a line across one would be made up. */
function trend(name, value, ceiling = 0) {
  const values = typeof value === "number" ? [...(trends.get(name) ?? []), value].slice(-TREND_POINTS) : [];
  trends.set(name, values);
  if (values.length < 2) return null;
  const top = Math.max(ceiling, ...values) || 1;
  const points = values.map((each, i) => `${((100 * i) / (values.length - 1)).toFixed(1)},${(30 - (28 * each) / top).toFixed(1)}`).join(" ");
  const attributes = { viewBox: "0 0 100 32", preserveAspectRatio: "none", "aria-hidden": true };
  return svg("svg", attributes, svg("polygon", { points: `0,32 ${points} 100,32` }), svg("polyline", { points }));
}
