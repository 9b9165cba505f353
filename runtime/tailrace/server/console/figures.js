// The app's figures, from its pods' status documents. Null means unknown, and any sum that includes one is unknown too.

import { MEASURING } from "./page.js";

const RATE_WINDOW_MS = 5000;

export const sum = (numbers) => numbers.reduce((total, n) => (total == null || n == null ? null : total + n), 0);
export const isSilent = (worker) => worker.stale?.reason === "silent";
export const lagOf = (task) => (task.inputs.length === 0 ? null : sum(task.inputs.map((input) => input.lag)));

export function progress(restorations) {
  const [done, left, rate] = ["done", "left", "rate"].map((field) => sum(restorations.map((each) => each[field])));
  return {
    left,
    rate,
    fraction: left == null ? null : left === 0 ? 1 : done / (done + left),
    seconds: left == null || !rate ? null : left / rate,
  };
}

/** Turns each worker's counters into rates over the last few seconds. */
export class Rates {
  #readings = new Map();

  /** While any worker's counters are missing or old, so is every rate. */
  observe(summary, at) {
    const readings = new Map();
    for (const pod of summary.isLive ? summary.pods : []) {
      for (const worker of pod.workers.filter((each) => each.counted_at != null)) {
        const process = `${pod.endpoint} ${pod.started_at} ${worker.pid}`;
        const recent = (this.#readings.get(process) ?? []).filter((old) => at - old.at <= RATE_WINDOW_MS);
        readings.set(process, [...recent, { at, worker }]);
      }
    }
    this.#readings = readings;
  }

  /** The rate of `read(counters)`, which gives null where a pod's release lacks the counter. */
  of(read, combine = sum) {
    const spans = [...this.#readings.values()].map((readings) => [readings[0].worker, readings.at(-1).worker]);
    if (spans.length === 0 || spans.some(([, last]) => read(last.counters) == null)) return null;
    const measured = spans.filter(([first, last]) => last.counted_at > first.counted_at);
    const awaited = spans.filter((span) => !measured.includes(span) && span[1].tasks.length > 0);
    if (measured.length === 0 || awaited.length > 0) return MEASURING;
    return combine(measured.map(([first, last]) => (1000 * (read(last.counters) - read(first.counters))) / (last.counted_at - first.counted_at)));
  }
}

/** What a silent worker last said is left out, as is a pod that is unreachable. */
export function summarize(pods, unreachable, nodes = []) {
  const named = nodes.filter((node) => node.kind === "source").flatMap((node) => node.topics);
  const workers = pods.flatMap((pod) => pod.workers);
  const heard = workers.filter((worker) => !isSilent(worker));
  const allHeard = pods.length > 0 && unreachable.length === 0 && heard.length === workers.length;
  const tasks = heard.flatMap((worker) => worker.tasks);
  const active = tasks.filter((task) => task.role === "active");
  const expected = workers.find((worker) => worker.task_count != null)?.task_count ?? null;
  const whole = allHeard && expected != null && active.length >= expected;
  const inputs = active.flatMap((task) => task.inputs);
  const steps = new Map();
  for (const [name, step] of allHeard ? active.flatMap((task) => Object.entries(task.steps)) : []) {
    steps.set(name, (steps.get(name) ?? 0) + step.seconds);
  }
  const ages = inputs.map((input) => input.lag_seconds);
  const stores = whole ? [...active.flatMap((task) => task.stores), ...heard[0].global_stores] : [];
  return {
    pods,
    workers,
    allHeard,
    isLive: allHeard && workers.every((worker) => worker.stale == null),
    isWhole: whole,
    tasks,
    active,
    expected,
    steps,
    lag: whole ? sum(active.map(lagOf)) : null,
    lagSeconds: ages.length === 0 || ages.includes(null) ? null : Math.max(...ages),
    bytes: whole ? sum(stores.map((store) => store.bytes)) : null,
    restorations: [...tasks.map((task) => task.restoration), ...heard.map((worker) => worker.global_restoration)].filter(Boolean),
    failedSteps: new Set(pods.flatMap((pod) => pod.problems).map((problem) => problem.failure?.step)),
    holdingSteps: new Set(workers.map((worker) => worker.stale?.step)),
    unmatchedAt: (step) => (allHeard ? sum(workers.map((worker) => worker.counters.drops?.[step]?.unmatched ?? 0)) : null),
    /** A pattern stands for whatever its sub-topology reads that no other source names. */
    topicsOf(node) {
      if (node.pattern == null) return node.topics;
      const read = active.filter((task) => task.id.startsWith(`${node.subtopology}_`)).flatMap((task) => task.inputs);
      return [...new Set(read.map((input) => input.topic))].filter((topic) => !named.includes(topic));
    },
    lagOn(topics) {
      const found = inputs.filter((input) => topics.includes(input.topic));
      return whole && found.length > 0 ? sum(found.map((input) => input.lag)) : null;
    },
    entriesOf(name) {
      const found = stores.filter((store) => store.name === name);
      return found.length === 0 ? null : sum(found.map((store) => store.entries));
    },
  };
}
