// Building elements, formatting figures and calling the app. Text only ever enters the page as text nodes.

export const byId = (id) => document.getElementById(id);

/** `spec` is a tag and its classes, as in "span.pill.good". Children that are null or false are left out. */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Redraws only what has changed, and never under a selection, so that text can be copied from a live page. */
export function show(parent, ...children) {
  const selection = getSelection();
  if (!selection.isCollapsed && parent.contains(selection.anchorNode)) return;
  const fresh = el("div", ...children).childNodes;
  const same = fresh.length === parent.childNodes.length && [...fresh].every((node, i) => node.isEqualNode(parent.childNodes[i]));
  if (!same) parent.replaceChildren(...fresh);
}

export function table(headings, rows) {
  const head = headings.map(([text, classes = ""]) => el(`th.${classes}`, text));
  const body = rows.map((cells) => el("tr", cells.map((cell, i) => el(`td.${headings[i][1] ?? ""}`, cell))));
  return el("table", el("thead", el("tr", head)), el("tbody", body));
}

export function bar(fraction) {
  const fill = el("span");
  fill.style.width = `${(100 * (fraction ?? 0)).toFixed(1)}%`;
  const track = el("span.bar", fill);
  track.setAttribute("role", "progressbar");
  if (fraction != null) track.setAttribute("aria-valuenow", Math.floor(100 * fraction));
  return track;
}

const UNKNOWN = "unknown";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (n) => (n == null ? UNKNOWN : n < 100_000 ? Math.round(n).toLocaleString("en") : compact.format(n));
export const rate = (n) => (n == null ? "…" : `${n > 0 && n < 10 ? n.toFixed(1) : count(n)}/s`);
export const percent = (fraction) => (fraction == null ? UNKNOWN : `${Math.floor(100 * fraction)}%`);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

function scaled(n, units) {
  if (n == null) return UNKNOWN;
  const [size, unit] = units.findLast(([least]) => n >= least) ?? units[0];
  return `${Number((n / size).toPrecision(n / size < 100 ? 2 : 4).replace(/(\d{3})\..*/, "$1"))} ${unit}`;
}

export const bytes = (n) => scaled(n, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"], [2 ** 40, "TiB"]]);
export const duration = (s) => s === 0 ? "0 s" : scaled(s, [[1e-6, "µs"], [1e-3, "ms"], [1, "s"], [60, "min"], [3600, "h"], [86400, "d"]]);

export function instant(milliseconds) {
  const date = new Date(Number(milliseconds?.rawJSON ?? milliseconds));
  return Number.isNaN(date.getTime()) ? JSON.stringify(milliseconds) : date.toISOString().replace(".000Z", "Z");
}

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// Longs do not all fit JavaScript's numbers, so those are kept as they were written.
const exactly = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && JSON.rawJSON ? JSON.rawJSON(context.source) : value;

export async function get(path) {
  const token = sessionStorage.getItem("token");
  const headers = token === null ? {} : { Authorization: `Bearer ${token}` };
  let response, body;
  try {
    response = await fetch(path, { headers, signal: AbortSignal.timeout(15_000) });
    body = JSON.parse(await response.text(), exactly);
  } catch {
    throw new Refusal(0, "The app does not answer.");
  }
  if (!response.ok) throw new Refusal(response.status, body.message);
  return body;
}
