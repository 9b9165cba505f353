// A store's rows, shown so that what one reads is what is stored, and can be typed back as a key.

import { el, instant, table } from "./page.js";

const JSON_FORMATS = /json|avro|protobuf/i;
const UNSEEN = /(^\s+|(?<!\s)\s+$|(?:(?![\n\t\u200d])[\p{Cc}\p{Cf}])+)/u;
const MARKS = { " ": "·", "\t": "→", "\n": "↵" };

/** For JSON.parse: keeps a number as it was written where JavaScript would change it, as with 1.0 or a large Long. */
export const exactly = (_, value, context) =>
  typeof value === "number" && JSON.rawJSON && String(value) !== context.source ? JSON.rawJSON(context.source) : value;

export function tableOf(rows, store) {
  const columns = [
    ["Key", "key", (row) => data(row.key, store.key)],
    rows[0].window && ["Window", "time", (row) => `${instant(row.window.start)} to ${instant(row.window.end)}`],
    ["Value", "wide", (row) => (row.error ? el("span.state.bad", row.error) : data(row.value, store.value))],
    rows.some((row) => row.timestamp != null) && ["Timestamp", "time", (row) => (row.timestamp == null ? "" : instant(row.timestamp))],
    ["Partition", "number", (row) => String(row.partition)],
  ].filter(Boolean);
  return table(columns, rows.map((row) => columns.map(([, , cell]) => cell(row))));
}

/** A JSON string keeps its quotes, which tell "1" from 1. */
function data(value, format) {
  if (typeof value !== "string" || JSON_FORMATS.test(format)) return el("code.data", JSON.stringify(value));
  if (value === "") return el("code.data", marked("", "empty"));
  return el("code.data", value.split(UNSEEN).map((part, i) => (i % 2 === 0 ? part : marked(part, [...part].map(markOf).join("")))));
}

const markOf = (character) => MARKS[character] ?? `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`;

/** The style sheet draws the mark, so a copy of the text has the characters themselves. */
function marked(text, mark) {
  const element = el("span.unseen", el("span", text));
  element.dataset.mark = mark;
  return element;
}
