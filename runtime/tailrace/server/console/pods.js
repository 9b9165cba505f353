// A card for each pod, with its active tasks and its standbys.

import { isSilent, lagOf, progress, sum } from "./figures.js";
import { bar, byId, bytes, count, duration, el, percent, plural, rate, show, table, UNKNOWN } from "./page.js";

const TONES = { running: "good", restoring: "busy", draining: "busy", starting: "busy", waiting: "warning", failed: "bad", parked: "bad" };
const COLUMNS = [["Task"], ["Role"], ["State", "wide"], ["Lag", "number"], ["Behind", "number"], ["Size", "number"]];
const STALE_STATES = { held: "held up", no_kafka: "cut off", silent: UNKNOWN };
const natural = new Intl.Collator("en", { numeric: true }).compare;

export const nameOf = (pod) => pod.pod ?? pod.endpoint ?? "this pod";

export function showPods(pods, silentNames) {
  const pill = () => (pods.length === 0 ? el("span.pill", UNKNOWN) : el("span.pill.bad", "unreachable"));
  const silent = silentNames.map((name) => el("article.card", el("h2", name, pill())));
  show(byId("pods"), pods.toSorted((a, b) => natural(nameOf(a), nameOf(b))).map(card), silent);
}

function card(pod) {
  const tasks = pod.workers
    .flatMap((worker) => worker.tasks.map((task) => ({ ...task, worker })))
    .sort((a, b) => natural(a.role, b.role) || natural(a.id, b.id));
  const stale = pod.workers.find((worker) => worker.stale != null)?.stale;
  const memory = sum(pod.workers.map((worker) => worker.memory_bytes));
  const facts = [
    plural(pod.workers.length, "worker"),
    stale == null && pod.busy_fraction != null && `${percent(pod.busy_fraction)} busy`,
    memory > 0 && `${bytes(memory)} memory`,
    pod.zone,
    pod.revision && `revision ${pod.revision}`,
    pod.workers.some((worker) => worker.leader && worker.stale == null) && "leader",
  ];
  return el(
    "article.card",
    el("h2", nameOf(pod), stale ? el("span.pill.warning", staleState(stale)) : el(`span.pill.${TONES[pod.state] ?? ""}`, pod.state)),
    el("p.note", facts.filter(Boolean).join(" · ")),
    tasks.length === 0 ? el("p.empty", "No tasks") : el("div.scrolling", table(COLUMNS, tasks.map(row))),
  );
}

function row(task) {
  const isActive = task.role === "active";
  return [
    el("code", task.id),
    el(`span.role.${isActive ? "active" : ""}`, task.role),
    stateOf(task, isActive),
    count(isActive ? lagOf(task) : task.changelog_lag),
    isActive ? duration(task.event_time_lag_seconds) : "–",
    task.stores.length === 0 ? "–" : isSilent(task.worker) ? UNKNOWN : bytes(sum(task.stores.map((store) => store.bytes))),
  ];
}

const staleState = (stale) => STALE_STATES[stale.reason] ?? UNKNOWN;

function stateOf(task, isActive) {
  const { stale } = task.worker;
  if (isSilent(task.worker) || (stale && task.state !== "parked")) return el("span.state.warning", staleState(stale));
  if (task.restoration) return restoring(progress([task.restoration]));
  if (task.waiting) return el("span.state.warning", `waits for ${task.waiting.task}`);
  return el(`span.state.${TONES[task.state] ?? ""}`, task.state === "running" && !isActive ? "following" : task.state);
}

function restoring({ fraction, rate: pace, seconds }) {
  const words = [fraction == null ? "restoring" : percent(fraction), pace != null && rate(pace), seconds != null && `${duration(Math.ceil(seconds))} left`];
  return el("div.restoring", bar(fraction), el("span.note", words.filter(Boolean).join(" · ")));
}
