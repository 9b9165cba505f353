// The banners at the top: what is wrong, and why figures are not live.

import { isSilent } from "./figures.js";
import { byId, duration, el, plural, show } from "./page.js";
import { nameOf } from "./pods.js";

const NO_ANSWER = { reason: "Unreachable", severity: "error", message: "A pod that holds tasks does not answer, so the app's totals are unknown." };
const STALE_REASONS = { held: "Held up", no_kafka: "No answer" };

export function showProblems(pods, silentNames) {
  const reports = [
    ...silentNames.map((pod) => ({ ...NO_ANSWER, pod })),
    ...pods.flatMap((pod) => [...pod.problems, ...staleness(pod)].map((problem) => ({ ...problem, pod: nameOf(pod) }))),
  ];
  show(byId("problems"), [...Map.groupBy(reports, (report) => report.message).values()].map(banner));
}

export function showNotice(message) {
  show(byId("problems"), message && el("p.problem.bad", message));
}

/** A silent worker is left out, since its pod has a problem that says so. */
function staleness(pod) {
  const stale = pod.workers.filter((worker) => worker.stale != null && !isSilent(worker)).map((worker) => worker.stale);
  return stale.map(({ reason, message, seconds }) => ({ reason: STALE_REASONS[reason] ?? reason, severity: "warning", message, seconds }));
}

function banner(reports) {
  const [{ reason, severity, message, seconds, pod }] = reports;
  const pods = new Set(reports.map((report) => report.pod));
  // A command stands between backticks, and one click selects the whole of it.
  const words = message.split(/`([^`]+)`/).map((part, i) => (i % 2 === 1 ? el("code.command", part) : part));
  const where = pods.size === 1 ? pod : plural(pods.size, "pod");
  return el(
    `p.problem.${severity === "error" ? "bad" : "warning"}`,
    el("strong", reason),
    el("span", words),
    el("span.note", seconds == null ? where : `${where}, for ${duration(Math.floor(seconds))}`),
  );
}
