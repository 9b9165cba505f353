// The app's figures, from its pods' status documents. Null means unknown, and any sum that includes one is unknown too.

const RATE_WINDOW_MS = 5000;

export const sum = (numbers) => numbers.reduce((total, n) => (total == null || n == null ? null : total + n), 0);
export const tasksOf = (pod) => pod.workers.flatMap((worker) => worker.tasks);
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

  observe(pods, at) {
    const readings = new Map();
    for (const pod of pods) {
      for (const worker of pod.workers) {
        const process = `${pod.endpoint} ${pod.started_at} ${worker.pid}`;
        const recent = (this.#readings.get(process) ?? []).filter((old, i, all) => i === all.length - 1 || at - old.at <= RATE_WINDOW_MS);
        readings.set(process, [...recent, { at, worker }]);
      }
    }
    this.#readings = readings;
  }

  /** The rate of `read(counters)`, over all workers. */
  of(read) {
    const each = [...this.#readings.values()]
      .map((readings) => [readings[0].worker, readings.at(-1).worker])
      .filter(([first, last]) => first.counted_at != null && last.counted_at > first.counted_at)
      .map(([first, last]) => (1000 * (read(last.counters) - read(first.counters))) / (last.counted_at - first.counted_at));
    return each.length === 0 ? null : sum(each);
  }
}

export function summarize(pods, unreachable, nodes = []) {
  const named = nodes.filter((node) => node.kind === "source").flatMap((node) => node.topics);
  const workers = pods.flatMap((pod) => pod.workers);
  const tasks = pods.flatMap(tasksOf);
  const active = tasks.filter((task) => task.role === "active");
  const expected = workers.find((worker) => worker.task_count != null)?.task_count ?? null;
  const whole = unreachable.length === 0 && expected != null && active.length >= expected;
  const inputs = active.flatMap((task) => task.inputs);
  const steps = new Map();
  for (const [name, step] of active.flatMap((task) => Object.entries(task.steps))) {
    steps.set(name, (steps.get(name) ?? 0) + step.seconds);
  }
  const ages = inputs.map((input) => input.lag_seconds).filter((age) => age != null);
  const stores = [...active.flatMap((task) => task.stores), ...(workers[0]?.global_stores ?? [])];
  return {
    workers,
    tasks,
    active,
    expected,
    steps,
    lag: whole ? sum(active.map(lagOf)) : null,
    lagSeconds: ages.length === 0 ? null : Math.max(...ages),
    bytes: stores.length === 0 ? null : sum(stores.map((store) => store.bytes ?? 0)),
    restorations: [...tasks.map((task) => task.restoration), ...workers.map((worker) => worker.global_restoration)].filter(Boolean),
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
