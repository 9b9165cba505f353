// The store browser. The query lives in the address, after the "#", so that a link, a reload and Back all bring it back.

import { byId, el, get, pause, plural } from "./page.js";
import { exactly, tableOf } from "./rows.js";

const PAGE_ROWS = 20;
const RETRY_MS = 1000;
const form = byId("query");
let stores = new Map();
let latest = 0; // the number of the only request whose answer is still wanted

export function offerStores(offered) {
  stores = new Map(offered.map((store) => [store.name, store]));
  form.elements.store.replaceChildren(...offered.map((store) => new Option(store.name, store.name)));
  byId("browser").hidden = offered.length === 0;
  followAddress();
}

export function openStore(name) {
  ask(new URLSearchParams({ store: name }));
  byId("browser").scrollIntoView({ behavior: "smooth" });
}

/** The app may now run other code, or have lost its state. `offerStores` asks again. */
export function forgetRows() {
  if (location.hash !== "") showInstead(el("p.empty", "Waiting for the app, which has restarted"));
}

function ask(query) {
  if (location.hash !== `#${query}`) history.pushState(null, "", `#${query}`);
  followAddress();
}

function followAddress() {
  const query = new URLSearchParams(location.hash.slice(1));
  const name = query.get("store");
  form.reset();
  for (const field of form.querySelectorAll("[name]")) {
    if (field.type === "checkbox") field.checked = query.has(field.name);
    else if (query.has(field.name)) field.value = query.get(field.name);
  }
  for (const choice of form.querySelectorAll("select")) choice.selectedIndex = Math.max(choice.selectedIndex, 0);
  fitForm();
  if (name === null) return showInstead(el("p.empty", "Run a query, or click a store in the topology"));
  if (!stores.has(name)) return showInstead(el("p.empty", `The app has no store named ${name}`));
  showInstead(el("p.empty", "Asking…"));
  const { store, mode, ...parameters } = Object.fromEntries(filledIn());
  showPage(stores.get(name), parameters, [null]);
}

function fitForm() {
  const chosen = { mode: form.elements.mode.value, kind: stores.get(form.elements.store.value)?.kind };
  for (const part of form.querySelectorAll("[data-mode], [data-kind]")) {
    part.hidden = !Object.entries(part.dataset).every(([what, allowed]) => allowed.split(" ").includes(chosen[what]));
    if (part.control) part.control.disabled = part.hidden;
  }
}

/** An empty field is left out, except the one key that is looked up, which may be the empty one. */
function filledIn() {
  const isGiven = ([name, value]) => name === "key" || (name.endsWith("_time") || name === "as_of" ? value.trim() : value) !== "";
  return new URLSearchParams([...new FormData(form)].filter(isGiven));
}

/** `cursors` has the start of each page so far, and last that of the one to show. */
async function showPage(store, parameters, cursors) {
  const mine = ++latest;
  const isWanted = () => mine === latest;
  offerPages(null, null);
  byId("answered").textContent = "Searching…";
  const page = await fill(store, parameters, cursors.at(-1), isWanted).catch((error) => error);
  if (!isWanted()) return;
  const turnTo = (starts) => () => showPage(store, parameters, starts);
  offerPages(cursors.length > 1 && turnTo(cursors.slice(0, -1)), page.next != null && turnTo([...cursors, page.next]));
  if (page instanceof Error) {
    byId("rows").replaceChildren(el("p.problem.bad", page.message));
    byId("answered").textContent = page.retryable ? "Trying again…" : "";
    if (page.retryable) pause(RETRY_MS).then(() => isWanted() && showPage(store, parameters, cursors));
    return;
  }
  const nothing = el("p.empty", cursors.length === 1 ? "Nothing matches" : "No more rows");
  byId("rows").replaceChildren(page.rows.length === 0 ? nothing : tableOf(page.rows, store));
  const time = new Date().toLocaleTimeString("en-GB");
  byId("answered").textContent = `Page ${cursors.length}: ${plural(page.rows.length, "row")}, read at ${time} from ${sources(page.sources)}`;
}

/** The app bounds its work for each answer, so one may be short or empty. Only the lack of a cursor is the end. */
async function fill(store, parameters, cursor, isWanted) {
  const page = { rows: [], next: cursor, sources: [] };
  do {
    const query = new URLSearchParams({ ...parameters, limit: PAGE_ROWS - page.rows.length, ...(page.next && { cursor: page.next }) });
    const answer = await get(`stores/${encodeURIComponent(store.name)}/keys?${query}`, exactly);
    const wasStale = page.sources.some((source) => source.stale);
    Object.assign(page, { rows: [...page.rows, ...answer.rows], next: answer.next, sources: wasStale ? page.sources : answer.sources });
  } while (page.next != null && page.rows.length < PAGE_ROWS && isWanted());
  return page;
}

function showInstead(message) {
  latest++;
  offerPages(null, null);
  byId("rows").replaceChildren(message);
  byId("answered").textContent = "";
}

/** A button that is hidden or really disabled would lose the keyboard's focus. */
function offerPages(previous, next) {
  for (const [id, turn] of Object.entries({ previous, next })) {
    byId(id).onclick = turn || null;
    byId(id).ariaDisabled = !turn;
  }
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
  ask(filledIn());
};
onhashchange = () => stores.size > 0 && followAddress();
