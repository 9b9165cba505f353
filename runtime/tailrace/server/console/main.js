// Polls the app, and shows the answer first: is it healthy, is it behind, is it restoring?

import { offerStores, openStore } from "./browser.js";
import { showDrops } from "./drops.js";
import { progress, Rates, sum, summarize } from "./figures.js";
import { Graph } from "./graph.js";
import { bar, byId, bytes, count, duration, el, get, percent, plural, rate, show, svg } from "./page.js";
import { nameOf, showPods } from "./pods.js";
import { showWaits } from "./waits.js";

const POLL_MS = 1000;
const TREND_POINTS = 60;
const rates = new Rates();
const trends = new Map();
const names = new Map(); // by endpoint, which is all that is known of a pod once it is silent
let graph = null;
let drawnFor = null;

async function refresh() {
  const { pods, unreachable } = await get("pods");
  rates.observe(pods, performance.now());
  await drawTopology(pods[0]);
  const summary = summarize(pods, unreachable, graph?.topology.nodes);
  for (const pod of pods) names.set(pod.endpoint, nameOf(pod));
  const silent = unreachable.map((endpoint) => names.get(endpoint) ?? endpoint);
  byId("application").textContent = pods[0].application_id ?? "Tailrace";
  byId("sign-in").hidden = true;
  byId("live").hidden = false;
  byId("live").classList.remove("outdated");
  showVerdict(...verdict(pods, unreachable, summary));
  showProblems(pods, silent);
  showTiles(pods, summary);
  showWaits(summary.active);
  showDrops(summary.workers);
  showPods(pods, silent);
  graph?.update(summary, rates);
}

/** Asks again whenever the pod, or what it runs, may have changed. */
async function drawTopology(pod) {
  const version = [pod.started_at, pod.workers.map((worker) => worker.lock?.fingerprint)].join();
  if (version === drawnFor) return;
  const topology = await get("topology").catch(() => null);
  if (topology === null) return;
  drawnFor = version;
  if (JSON.stringify(topology) === JSON.stringify(graph?.topology)) return;
  graph = new Graph(topology, openStore);
  offerStores(topology.stores);
}

function verdict(pods, unreachable, summary) {
  const severities = pods.flatMap((pod) => pod.problems).map((problem) => problem.severity);
  const states = pods.map((pod) => pod.state);
  if (severities.includes("error") || unreachable.length > 0) return ["Needs attention", "bad"];
  if (states.includes("restoring")) return ["Restoring", "busy"];
  if (states.includes("paused")) return ["Paused", "warning"];
  if (summary.active.length === 0) return ["Starting", "busy"];
  if (summary.active.length !== summary.expected || states.includes("draining")) return ["Moving tasks", "busy"];
  return severities.length > 0 ? ["Running, with warnings", "warning"] : ["Healthy", "good"];
}

function showVerdict(text, tone) {
  byId("verdict").textContent = text;
  byId("verdict").className = `pill ${tone}`;
  document.title = `${byId("application").textContent}: ${text}`;
}

function showProblems(pods, silent) {
  const noAnswer = { reason: "Unreachable", severity: "error", message: "A pod that holds tasks does not answer, so the figures below leave it out." };
  const reports = [
    ...silent.map((pod) => ({ ...noAnswer, pod })),
    ...pods.flatMap((pod) => pod.problems.map((problem) => ({ ...problem, pod: nameOf(pod) }))),
  ];
  const lines = [...Map.groupBy(reports, (report) => report.message).values()].map(([first, ...rest]) =>
    el(
      `p.problem.${first.severity === "error" ? "bad" : "warning"}`,
      el("strong", first.reason),
      el("span", first.message),
      el("span.note", rest.length === 0 ? first.pod : plural(rest.length + 1, "pod")),
    ),
  );
  show(byId("problems"), lines);
}

function showTiles(pods, summary) {
  const sources = graph?.topology.nodes.filter((node) => node.kind === "source" && !node.internal) ?? [];
  const inputs = [...new Set(sources.flatMap(summary.topicsOf))];
  const input = graph && rates.of((counters) => sum(inputs.map((topic) => counters.records_in[topic] ?? 0)));
  const measured = pods.filter((pod) => pod.busy_fraction != null).flatMap((pod) => pod.workers.map(() => pod.busy_fraction));
  const busy = measured.length === 0 ? null : sum(measured) / measured.length;
  const restoring = summary.restorations.length > 0 && progress(summary.restorations);
  const behind = summary.lag === 0 ? "caught up" : summary.lag && summary.lagSeconds ? `${duration(summary.lagSeconds)} behind` : "";
  show(
    byId("tiles"),
    tile("Input", rate(input), `from ${plural(inputs.length, "topic")}`, trend("input", input)),
    tile("Lag", count(summary.lag), behind, trend("lag", summary.lag)),
    tile("Busy", busy == null ? "…" : percent(busy), `${plural(summary.workers.length, "worker")} in ${plural(pods.length, "pod")}`, trend("busy", busy, 1)),
    tile("Tasks", `${summary.active.length} of ${summary.expected ?? "?"}`, `and ${plural(summary.tasks.length - summary.active.length, "standby")}`),
    restoring
      ? tile("Restoring", percent(restoring.fraction), restoring.seconds == null ? "" : `${duration(Math.ceil(restoring.seconds))} left`, bar(restoring.fraction))
      : tile("State", summary.bytes == null ? "–" : bytes(summary.bytes), "nothing is restoring"),
  );
}

function tile(label, figure, note, picture) {
  const element = el("div.tile.card", el("div.caption", label), el("div.figure", figure), el("div.note", note), picture);
  element.dataset.tile = label;
  return element;
}

function trend(name, value, ceiling = 0) {
  const values = [...(trends.get(name) ?? []), value].filter((each) => each != null).slice(-TREND_POINTS);
  trends.set(name, values);
  if (values.length < 2) return null;
  const top = Math.max(ceiling, ...values) || 1;
  const points = values.map((each, i) => `${((100 * i) / (values.length - 1)).toFixed(1)},${(30 - (28 * each) / top).toFixed(1)}`).join(" ");
  const attributes = { viewBox: "0 0 100 32", preserveAspectRatio: "none", "aria-hidden": true };
  return svg("svg", attributes, svg("polygon", { points: `0,32 ${points} 100,32` }), svg("polyline", { points }));
}

function showFailure(error) {
  const needsToken = error.status === 401;
  showVerdict(needsToken ? "Locked" : "Disconnected", needsToken ? "warning" : "bad");
  byId("live").classList.add("outdated");
  byId("sign-in").hidden = !needsToken;
  byId("sign-in-note").textContent = sessionStorage.getItem("token") === null ? "It is kept only in this tab." : error.message;
  show(byId("problems"), !needsToken && el("p.problem.bad", error.message));
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", event.target.elements.token.value.replace(/[^!-~]/g, ""));
  event.target.reset();
};

for (;;) {
  if (!document.hidden) await refresh().catch(showFailure);
  await new Promise((resume) => setTimeout(resume, POLL_MS));
}
