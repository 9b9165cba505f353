// The topology: one lane for each sub-topology, flowing left to right. It is laid out once, and its figures updated.

import { sum } from "./figures.js";
import { bar, byId, count, el, percent, rate, show, svg } from "./page.js";

const WIDTH = 196;
const HEIGHT = 62;
const STORE_HEIGHT = 26;
const GAP_X = 40;
const GAP_Y = 14;
const REPARTITION = "-repartition";

export class Graph {
  #cards = [];

  constructor(topology, openStore) {
    this.topology = topology;
    const lanes = Map.groupBy(topology.nodes, (node) => node.subtopology);
    byId("graph").replaceChildren(...[...lanes].map(([id, nodes]) => this.#lane(id, nodes, openStore)));
  }

  update(summary, rates) {
    const total = sum([...summary.steps.values()]);
    const [slowest, most] = total > 0 ? [...summary.steps].reduce((a, b) => (b[1] > a[1] ? b : a)) : [];
    const title = this.#cards.find(({ node }) => node.name === slowest)?.title;
    show(byId("slowest"), title && ["Slowest step: ", el("strong", title), `, with ${percent(most / total)} of all steps' time`]);
    for (const { node, card, mark, figures, entries } of this.#cards) {
      const share = (summary.steps.get(node.name) ?? 0) / total;
      const [failed, holding] = [summary.failedSteps.has(node.name), summary.holdingSteps.has(node.name)];
      if ((failed || holding) && mark.textContent === "") bringIntoView(card);
      card.classList.toggle("slowest", node.name === slowest);
      card.classList.toggle("failed", failed);
      card.classList.toggle("holding", holding);
      show(mark, failed ? "failed" : holding && "held up");
      if (node.kind !== "processor") show(figures, topicFigures(node, summary, rates));
      else show(figures, total > 0 && node.subtopology != null && [bar(share), percent(share)], unmatched(node, summary));
      for (const [store, size] of entries) show(size, summary.entriesOf(store) == null ? null : count(summary.entriesOf(store)));
    }
  }

  #lane(id, nodes, openStore) {
    const boxes = layOut(nodes);
    const width = Math.max(...[...boxes.values()].map((box) => box.x)) + WIDTH;
    const height = Math.max(...[...boxes.values()].map((box) => box.y + box.height));
    const edges = nodes.flatMap((node) => node.parents.map((parent) => edge(boxes.get(parent), boxes.get(node.name))));
    const cards = nodes.map((node) => this.#card(node, boxes.get(node.name), openStore));
    const canvas = el("div.canvas", svg("svg", { width, height }, ...edges), cards);
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    return el("div.lane", el("h3", id == null ? "Global stores" : `Sub-topology ${id}`), el("div.scroller", canvas));
  }

  #card(node, box, openStore) {
    const isTopic = node.kind !== "processor";
    const own = `${this.topology.application_id}-`;
    const topics = node.topics.map((topic) => (node.internal && topic.startsWith(own) ? topic.slice(own.length) : topic));
    const repartitions = node.internal && topics.every((topic) => topic.endsWith(REPARTITION));
    const title = isTopic ? node.pattern ?? (topics.join(", ") || "chosen per record") : label(node);
    const entries = node.stores.map((store) => [store, el("span.note")]);
    const stores = entries.map(([store, size]) => {
      const button = el("button.store", el("span", store), size);
      button.title = store;
      button.disabled = !this.topology.stores.some(({ name }) => name === store);
      button.onclick = () => openStore(store);
      return button;
    });
    const [figures, mark] = [el("div.figures"), el("span.mark")];
    const caption = isTopic ? (repartitions ? "repartition" : node.internal ? "internal topic" : node.kind === "source" ? "input" : "output") : node.operation;
    const card = el(`div.node.${node.kind}`, el("div.heading", el("span.caption", caption), mark), el("div.title", repartitions ? title.slice(0, -REPARTITION.length) : title), figures, stores);
    card.title = [node.name, node.origin, ...node.topics].filter(Boolean).join("\n");
    card.dataset.node = node.name;
    Object.assign(card.style, { left: `${box.x}px`, top: `${box.y}px`, width: `${WIDTH}px`, height: `${box.height}px` });
    this.#cards.push({ node, title, card, mark, figures, entries });
    return card;
  }
}

/** A generated name tells less than the line that made the step. */
const label = (node) => (/\d{10}/.test(node.name) ? (node.origin ?? node.name) : node.name);

/** Only sideways, within its lane, so that the page does not move under the reader. */
function bringIntoView(card) {
  const scroller = card.closest(".scroller");
  scroller.scrollLeft = card.offsetLeft - (scroller.clientWidth - WIDTH) / 2;
}

function unmatched(node, summary) {
  const records = summary.unmatchedAt(node.name);
  return records > 0 && el("span.unmatched", `${count(records)} unmatched`);
}

function topicFigures(node, summary, rates) {
  const flow = (read, combine) => el("span.flow", rate(rates.of(read, combine)));
  if (node.kind === "sink") return flow((counters) => counters.records_out_by_step && (counters.records_out_by_step[node.name] ?? 0));
  const topics = summary.topicsOf(node);
  const total = (counts) => counts && sum(topics.map((topic) => counts[topic] ?? 0));
  // Every worker reads the whole of a global table's topic, so their rates do not add up.
  if (node.subtopology == null) return flow((counters) => total(counters.global_records_in), (each) => Math.max(...each));
  return [flow((counters) => total(counters.records_in)), el("span.lag", `lag ${count(summary.lagOn(topics))}`)];
}

/** Each node goes one column right of its furthest parent, as near its parents' height as there is room. */
function layOut(nodes) {
  const boxes = new Map();
  const floors = [];
  for (const node of nodes) {
    const parents = node.parents.map((parent) => boxes.get(parent));
    const column = Math.max(-1, ...parents.map((parent) => parent.column)) + 1;
    const y = Math.max(floors[column] ?? 0, parents.length === 0 ? 0 : Math.min(...parents.map((parent) => parent.y)));
    const height = HEIGHT + STORE_HEIGHT * node.stores.length;
    floors[column] = y + height + GAP_Y;
    // An edge that skips columns runs level with its parent, so that row is kept clear.
    for (const parent of parents) {
      for (let passed = parent.column + 1; passed < column; passed++) {
        floors[passed] = Math.max(floors[passed] ?? 0, parent.y + HEIGHT);
      }
    }
    boxes.set(node.name, { column, x: column * (WIDTH + GAP_X), y, height });
  }
  return boxes;
}

function edge(from, to) {
  const [y1, y2, bend, end] = [from.y + HEIGHT / 2, to.y + HEIGHT / 2, to.x - GAP_X, to.x - 1];
  const middle = bend + GAP_X / 2 - 4;
  return svg("path", { d: `M${from.x + WIDTH} ${y1}H${bend}C${middle} ${y1} ${middle} ${y2} ${end - 7} ${y2}H${end}m-5 -4l5 4l-5 4` });
}
