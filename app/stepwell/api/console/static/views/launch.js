// Choosing an assistant, seeing its graph, and starting it on a new thread.

import { api } from "../lib/api.js";
import { empty, fill, h } from "../lib/dom.js";
import { go, link } from "../lib/route.js";
import { startRun } from "../lib/runs.js";
import { graphPart } from "../parts/graph.js";
import { runForm } from "../parts/run-form.js";

const SEARCH = {
  limit: 200,
  sort_by: "name",
  sort_order: "asc",
  select: ["assistant_id", "graph_id", "name", "description"],
};

export function launchView(signal) {
  const [list, graph, inputs] = [
    h("nav.scroll", { "aria-label": "Assistants" }),
    h("section.pane"),
    h("div.scroll.padded"),
  ];
  const assistants = api.post("assistants/search", SEARCH, signal);
  let wanted;

  async function show(query) {
    const all = await assistants;
    const id = (wanted = query.assistant ?? all[0]?.assistant_id);
    fill(
      list,
      all.map((assistant) => choice(assistant, id)),
      byName(),
    );
    if (!id) return fill(graph, empty("No assistants are listed", "Type a graph's name to run it."));
    const path = `assistants/${encodeURIComponent(id)}`;
    const [drawing, schemas] = await Promise.all([
      api.get(`${path}/graph?xray=true`, signal),
      api.get(`${path}/schemas`, signal),
    ]);
    if (wanted !== id) return undefined;
    fill(graph, h("h2", "Graph"), graphPart(drawing).element);
    return fill(
      inputs,
      runForm(schemas, (body) => start(id, body), "default"),
    );
  }

  const element = h(
    "div.panes.launch",
    h("section.pane", h("h2", "Assistants"), list),
    graph,
    h("section.pane", h("h2", "Input"), inputs),
  );
  return { element, show };
}

function choice({ assistant_id: id, graph_id: graph, name, description }, chosen) {
  const attributes = {
    href: link("new", { assistant: id }),
    "data-item": id,
    "aria-current": chosen === id || chosen === name,
  };
  return h("a.choice", attributes, h("b", name), h("small", description ?? (name !== graph && graph)));
}

/** An auth handler may hide assistants from a search and still let their graphs be run. */
function byName() {
  const onchange = ({ target }) => go("new", { assistant: target.value.trim() });
  return h(
    "div.padded",
    h("input", { "aria-label": "Graph name or assistant id", placeholder: "Or a name or id", onchange }),
  );
}

async function start(assistantId, body) {
  // The run makes its own thread, so a refused one leaves no empty thread behind.
  const run = await startRun(newId(), { assistant_id: assistantId, if_not_exists: "create", ...body });
  go(`threads/${run.thread_id}`);
}

/** `crypto.randomUUID` is missing from pages served over plain HTTP. */
function newId() {
  const digit = () => (crypto.getRandomValues(new Uint8Array(1))[0] % 16).toString(16);
  return "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replaceAll("x", digit);
}
