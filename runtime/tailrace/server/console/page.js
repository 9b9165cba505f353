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

/** Changes only the nodes that differ, so that a selection lasts while the figures around it go on. */
export function show(parent, ...children) {
  patchChildren(parent, el("div", ...children));
}

function patchChildren(shown, fresh) {
  const wanted = [...fresh.childNodes];
  for (const [i, node] of wanted.entries()) {
    if (i < shown.childNodes.length) patch(shown.childNodes[i], node);
    else shown.append(node);
  }
  while (shown.childNodes.length > wanted.length) shown.lastChild.remove();
}

function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName || fresh.nodeType === Node.TEXT_NODE) return shown.replaceWith(fresh);
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") shown.style.cssText = value; // the security policy forbids setting the attribute
    else shown.setAttribute(name, value);
  }
  patchChildren(shown, fresh);
}

/** Each cell knows its heading, which a narrow window shows beside it. */
export function table(headings, rows) {
  const head = headings.map(([text, classes = ""]) => el(`th.${classes}`, text));
  const cell = (content, i) => {
    const element = el(`td.${headings[i][1] ?? ""}`, content);
    element.dataset.heading = headings[i][0];
    return element;
  };
  return el("table", el("thead", el("tr", head)), el("tbody", rows.map((cells) => el("tr", cells.map(cell)))));
}

export function bar(fraction) {
  const fill = el("span");
  fill.style.width = `${(100 * (fraction ?? 0)).toFixed(1)}%`;
  const track = el("span.bar", fill);
  track.setAttribute("role", "progressbar");
  if (fraction != null) track.setAttribute("aria-valuenow", Math.floor(100 * fraction));
  return track;
}

export const UNKNOWN = "unknown";
export const MEASURING = Symbol("a rate that has only one reading so far");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (n) => (n == null ? UNKNOWN : n < 100_000 ? Math.round(n).toLocaleString("en") : compact.format(n));
export const rate = (n) => (n == null ? UNKNOWN : n === MEASURING ? "…" : `${n > 0 && n < 10 ? n.toFixed(1) : count(n)}/s`);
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
  constructor(status, message, retryable) {
    super(message);
    Object.assign(this, { status, retryable });
  }
}

export const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

/** `reviver` is as for JSON.parse. */
export async function get(path, reviver) {
  const token = sessionStorage.getItem("token");
  const headers = token === null ? {} : { Authorization: `Bearer ${token}` };
  let response, body;
  try {
    response = await fetch(path, { headers, signal: AbortSignal.timeout(15_000) });
    body = JSON.parse(await response.text(), reviver);
  } catch {
    throw new Refusal(0, "The app does not answer.", true);
  }
  if (!response.ok) throw new Refusal(response.status, body.message, body.retryable);
  return body;
}
