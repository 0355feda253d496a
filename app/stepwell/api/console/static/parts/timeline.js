// History as a timeline with branches, and the detail of one step.

import { summarize } from "../lib/diff.js";
import { empty, h, svg } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { lanes } from "../lib/history.js";
import { isChat } from "../lib/messages.js";
import { messagePart } from "./chat.js";
import { valueTree } from "./value.js";

const [ROW, LANE, DOT] = [46, 14, 15];
const SOURCES = { input: "Run started", update: "State edited", fork: "Forked" };

export function timelinePart(history, runs, selectedId, linkTo) {
  const [rails, main] = [lanes(history.entries), history.mainLine()];
  const width = LANE * (1 + Math.max(0, ...rails.flatMap(({ lane, passing }) => [lane, ...passing])));
  return history.entries.map((entry, index) => {
    const id = entry.checkpoint_id;
    const took = timeTaken(history, runs, entry);
    const attributes = {
      href: linkTo(id),
      "data-item": id,
      "aria-current": id === selectedId,
      "data-aside": !main.has(id),
    };
    return h("a.step", attributes, [
      rail(rails[index], width, outcomeOf(entry, index === 0)),
      h("div.about", [
        h("div.line", stepTitle(history, entry), h("span.took", took !== undefined && duration(took))),
        h(
          "div.line.minor",
          h("span", history.changesIn(entry)?.map(summarize).join(", ")),
          h("span", entry.metadata.step >= 0 && `#${entry.metadata.step}`),
        ),
      ]),
    ]);
  });
}

export function stepTitle(history, entry) {
  const counts = Map.groupBy(history.authorsOf(entry), (node) => node);
  if (counts.has("__start__")) return h("span.title", "Input");
  if (!counts.size) return h("span.title", SOURCES[entry.metadata.source] ?? "Step");
  return h(
    "code.title",
    [...counts].map(([node, { length }]) => (length > 1 ? `${node} ×${length}` : node)).join(", "),
  );
}

/** A step that follows a pause is timed from its own run's start, so the wait for a person is left out. */
function timeTaken(history, runs, entry) {
  const parent = history.parentOf(entry);
  if (!parent || entry.metadata.source !== "loop") return undefined;
  const runId = entry.metadata.run_id;
  const start = parent.metadata.run_id === runId ? parent : runs.find((run) => run.run_id === runId);
  return start && Date.parse(entry.created_at) - Date.parse(start.created_at);
}

function outcomeOf({ tasks }, isLatest) {
  if (tasks.some((task) => task.error)) return "failed";
  return isLatest && tasks.some((task) => task.interrupts.length) ? "paused" : "";
}

function rail({ lane, joining, passing, continues }, width, outcome) {
  const x = (index) => (index + 0.5) * LANE;
  const lines = [
    ...passing.map((other) => `M${x(other)},0 V${ROW}`),
    ...joining.map((other) => `M${x(other)},0 Q${x(other)},${DOT} ${x(lane)},${DOT}`),
    continues ? `M${x(lane)},${DOT} V${ROW}` : "",
  ];
  return svg("svg.rail", { width, height: ROW, "aria-hidden": true }, [
    svg("path", { d: lines.join(" ") }),
    svg("circle", { cx: x(lane), cy: DOT, r: 4, "data-state": outcome }),
  ]);
}

export function changesPart(changes) {
  if (!changes?.length) return empty("No changes", "This step left the state as it was.");
  const side = (selector, value) =>
    value !== undefined &&
    h(
      selector,
      isChat(value) && value.length && value.length <= 20
        ? value.map((message) => messagePart(message))
        : valueTree(value),
    );
  return changes.map((change) =>
    h("section.change", h("h3", h("code", summarize(change))), side("del", change.before), side("ins", change.after)),
  );
}
