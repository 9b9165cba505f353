// Polls the app, and shows the answer first: is it healthy, is it behind, is it restoring?
// A figure on the page is live, or says "unknown". So when the app stops answering, every figure is taken down.

import { forgetRows, offerStores, openStore } from "./browser.js";
import { showDrops } from "./drops.js";
import { isSilent, Rates, summarize } from "./figures.js";
import { Graph } from "./graph.js";
import { showLeftOut } from "./left_out.js";
import { byId, get, pause } from "./page.js";
import { nameOf, showPods } from "./pods.js";
import { showNotice, showProblems } from "./problems.js";
import { showTiles } from "./tiles.js";
import { showWaits } from "./waits.js";

const POLL_MS = 1000;
const PATIENCE_MS = 3000; // a pod waits for up to 2 s for its workers and its peers
const rates = new Rates();
const names = new Map(); // by endpoint, which is all that is known of a pod once it is silent
let graph = null;
let summary = summarize([], []);
let lastHeardOf = [];
let version = null;
let drawnFor = null;

async function refresh() {
  const overdue = setTimeout(() => showUnknown("Disconnected", "bad", "The app does not answer."), PATIENCE_MS);
  const { pods, unreachable } = await get("pods").finally(() => clearTimeout(overdue));
  if (document.hidden) return;
  for (const pod of pods) names.set(pod.endpoint, nameOf(pod));
  const silent = unreachable.map((endpoint) => names.get(endpoint) ?? endpoint);
  lastHeardOf = [...pods.map(nameOf), ...silent];
  byId("application").textContent = pods[0].application_id ?? "Tailrace";
  byId("sign-in").hidden = true;
  byId("live").hidden = false;
  showFigures(pods, silent);
  showVerdict(...verdict(pods, silent));
  showProblems(pods, silent);
  followTopology(pods[0]); // not awaited, since a worker that is starting takes its time
}

function showFigures(pods, silent) {
  const nodes = graph?.topology.nodes;
  summary = summarize(pods, silent, nodes);
  rates.observe(summary, performance.now());
  showTiles(summary, rates, nodes);
  showWaits(summary.active);
  showLeftOut(summary);
  showDrops(summary);
  showPods(pods, silent);
  graph?.update(summary, rates);
}

function showUnknown(text, tone, message) {
  showFigures([], lastHeardOf);
  showVerdict(text, tone);
  showNotice(message);
}

/** Asks again whenever the pod, or what it runs, may have changed. */
async function followTopology(pod) {
  const latest = [pod.started_at, pod.workers.map((worker) => [worker.pid, worker.lock?.fingerprint])].join();
  if (version !== null && latest !== version) forgetRows();
  version = latest;
  if (drawnFor === latest) return;
  drawnFor = latest;
  const topology = await get("topology").catch(() => null);
  if (drawnFor !== latest) return;
  if (topology === null) {
    drawnFor = null;
    return;
  }
  if (JSON.stringify(topology) !== JSON.stringify(graph?.topology)) graph = new Graph(topology, openStore);
  graph.update(summary, rates);
  offerStores(topology.stores);
}

function verdict(pods, silent) {
  const severities = pods.flatMap((pod) => pod.problems).map((problem) => problem.severity);
  const states = pods.map((pod) => pod.state);
  if (severities.includes("error") || silent.length > 0 || summary.workers.some(isSilent)) return ["Needs attention", "bad"];
  if (summary.workers.some((worker) => worker.stale?.reason === "no_kafka")) return ["Waiting for Kafka", "warning"];
  if (!summary.isLive) return ["Held up", "warning"];
  if (states.includes("restoring")) return ["Restoring", "busy"];
  if (states.includes("paused")) return ["Paused", "warning"];
  if (summary.active.length === 0) return ["Starting", "busy"];
  if (summary.active.length !== summary.expected || states.includes("draining")) return ["Moving tasks", "busy"];
  return severities.length > 0 ? ["Running, with warnings", "warning"] : ["Healthy", "good"];
}

function showVerdict(text, tone) {
  byId("verdict").textContent = text;
  byId("verdict").className = `pill ${tone}`;
  document.title = byId("application").textContent + (document.hidden ? "" : `: ${text}`);
}

function showFailure(error) {
  const needsToken = error.status === 401;
  if (needsToken) showUnknown("Locked", "warning");
  else showUnknown("Disconnected", "bad", error.message);
  byId("sign-in").hidden = !needsToken;
  byId("sign-in-note").textContent = sessionStorage.getItem("token") === null ? "It is kept only in this tab." : error.message;
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", event.target.elements.token.value.replace(/[^!-~]/g, ""));
  event.target.reset();
};

// A hidden tab does not poll, so its figures would be old when it is next seen.
document.onvisibilitychange = () => document.hidden && showUnknown("Connecting", "");

for (;;) {
  if (!document.hidden) await refresh().catch(showFailure);
  await pause(POLL_MS);
}
