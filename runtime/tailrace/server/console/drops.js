// What each step has dropped, and why, since the workers started.

import { byId, count, duration, el, show, table } from "./page.js";

const COLUMNS = [["Step"], ["Reason", "wide"], ["Records", "number"], ["Late by up to", "number"]];

const reasons = (drops) => [...Object.entries(drops.by_reason), ...(drops.unmatched > 0 ? [["unmatched", drops.unmatched]] : [])];

export function showDrops({ pods, workers, allHeard }) {
  byId("dropped-when").textContent = pods.length === 0 ? "as last heard" : `since the workers started${allHeard ? "" : "; some do not answer"}`;
  if (pods.length === 0) return;
  const found = workers
    .flatMap((worker) => Object.entries(worker.counters.drops ?? {}))
    .flatMap(([step, drops]) => reasons(drops).map(([reason, records]) => ({ step, reason, records, most: drops.lateness?.most ?? 0 })));
  const rows = [...Map.groupBy(found, (each) => `${each.reason} ${each.step}`).values()]
    .map((parts) => ({ ...parts[0], records: parts.reduce((total, part) => total + part.records, 0), most: Math.max(...parts.map((part) => part.most)) }))
    .sort((a, b) => b.records - a.records);
  byId("drops").hidden = rows.length === 0;
  const cells = rows.map((row) => [el("code", row.step), row.reason, count(row.records), row.reason.endsWith("late") ? duration(row.most) : "–"]);
  show(byId("dropped"), table(COLUMNS, cells));
}
