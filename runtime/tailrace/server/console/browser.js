// The store browser.

import { byId, el, get, instant, plural, table } from "./page.js";

const PAGE_ROWS = 20;
const form = byId("query");
let kinds = new Map();
let latest = 0;

export function offerStores(stores) {
  const chosen = form.elements.store.value;
  kinds = new Map(stores.map((store) => [store.name, store.kind]));
  form.elements.store.replaceChildren(...stores.map((store) => new Option(store.name, store.name, false, store.name === chosen)));
  byId("browser").hidden = stores.length === 0;
  fitForm();
}

export function openStore(name) {
  form.reset();
  form.elements.store.value = name;
  fitForm();
  form.requestSubmit();
  byId("browser").scrollIntoView({ behavior: "smooth" });
}

function fitForm() {
  const chosen = { mode: form.elements.mode.value, kind: kinds.get(form.elements.store.value) };
  for (const label of form.querySelectorAll("[data-mode], [data-kind]")) {
    const fits = Object.entries(label.dataset).every(([what, allowed]) => allowed.split(" ").includes(chosen[what]));
    label.hidden = label.control.disabled = !fits;
  }
}

async function load(store, parameters) {
  const mine = ++latest;
  byId("more").hidden = true;
  byId("answered").textContent = "Asking…";
  const page = await get(`stores/${encodeURIComponent(store)}/keys?${new URLSearchParams(parameters)}`).catch((error) => error);
  if (mine !== latest) return;
  if (page instanceof Error) {
    byId("rows").replaceChildren(el("p.problem.bad", page.message));
    byId("answered").textContent = "";
    return;
  }
  byId("rows").replaceChildren(page.rows.length === 0 ? el("p.empty", "Nothing matches") : rows(page.rows));
  byId("answered").textContent = `${plural(page.rows.length, "row")}, from ${sources(page.sources)}`;
  byId("more").hidden = page.next == null;
  byId("more").onclick = () => load(store, { ...parameters, cursor: page.next });
}

function rows(found) {
  const text = (value) => el("code.data", typeof value === "string" ? value : JSON.stringify(value));
  const columns = [
    ["Key", "", (row) => text(row.key)],
    found[0].window && ["Window", "time", (row) => `${instant(row.window.start)} to ${instant(row.window.end)}`],
    ["Value", "wide", (row) => (row.error ? el("span.state.bad", row.error) : text(row.value))],
    found[0].timestamp != null && ["Timestamp", "time", (row) => (row.timestamp == null ? "" : instant(row.timestamp))],
    ["Partition", "number", (row) => String(row.partition)],
  ].filter(Boolean);
  return table(columns, found.map((row) => columns.map(([, , cell]) => cell(row))));
}

function sources(all) {
  const stale = all.some((source) => source.stale) ? " (from a copy that may be behind)" : "";
  if (all.length > 4) return `${all.length} partitions${stale}`;
  return all.map((source) => `partition ${source.partition}${source.offset == null ? "" : ` at offset ${source.offset}`}`).join(", ") + stale;
}

form.onchange = (event) => {
  fitForm();
  if (event.target === form.elements.store) form.requestSubmit(); // or the last store's rows would stand under its name
};
form.onsubmit = (event) => {
  event.preventDefault();
  const { store, mode, ...fields } = Object.fromEntries(new FormData(form));
  const given = Object.entries(fields).filter(([name, value]) => value !== "" || name === mode);
  const parameters = given.map(([name, value]) => [name, form.elements[name].type === "checkbox" ? true : value]);
  load(store, { ...Object.fromEntries(parameters), limit: PAGE_ROWS });
};
