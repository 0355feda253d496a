// The list of threads.

import { api } from "../lib/api.js";
import { empty, form, h, redraw } from "../lib/dom.js";
import { STATUS_NAMES, ago, clip, status } from "../lib/format.js";
import { asText, parseLoosely } from "../lib/json.js";
import { textOf } from "../lib/messages.js";
import { go, link, repeat } from "../lib/route.js";
import { pageOf, pager } from "../parts/pager.js";
import { questionText } from "../parts/question.js";

const PAGE_SIZE = 50;
const FIELDS = ["thread_id", "status", "metadata", "interrupts", "error", "updated_at"];
const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i;
const TERM = /([^\s=]+)=("[^"]*"|\S*)|(\S+)/g;

export function threadsView(signal) {
  const placeholder = "Thread id, graph name, metadata key=value, or values.key=value";
  const search = h("input", { type: "search", "aria-label": "Search", "data-key": "/", placeholder });
  const [filters, results] = [h("nav.tabs", { "aria-label": "Status" }), h("div")];
  const searchForm = form("form.search", () => go("threads", { status: query.status, q: search.value.trim() }), search);
  const lastMessages = new Map();
  let query;

  async function load() {
    const [asked, page, filter] = [query, pageOf(query), { ...parseSearch(query.q ?? ""), status: query.status }];
    const paging = { limit: PAGE_SIZE, offset: (page - 1) * PAGE_SIZE, sort_by: "updated_at", select: FIELDS };
    const [threads, total] = await Promise.all([
      api.post("threads/search", { ...filter, ...paging }, signal),
      filter.ids ? undefined : api.post("threads/count", filter, signal),
    ]);
    const draw = () =>
      asked === query &&
      redraw(results, [asked, threads, total, lastMessages.size, new Date().getMinutes()], () => [
        threads.length ? table(threads, lastMessages) : nothingFound(asked),
        pager(page, PAGE_SIZE, total ?? threads.length, (to) => link("threads", { ...asked, page: to })),
      ]);
    draw();
    await loadLastMessages(threads, lastMessages, signal);
    draw();
  }

  function show(given) {
    query = given;
    search.value = query.q ?? "";
    redraw(filters, query, () =>
      [[undefined, "All"], ...STATUS_NAMES].map(([name, label]) =>
        h("a", { href: link("threads", { status: name, q: query.q }), "aria-current": name === query.status }, label),
      ),
    );
    return load();
  }

  // A search by values decodes states, which is too much to ask for every few seconds.
  repeat(async () => query.q?.includes("values.") || load(), 3000, signal);
  return { element: h("div.page", h("div.toolbar", h("h1", "Threads"), filters, searchForm), results), show };
}

function parseSearch(text) {
  const filter = { metadata: {} };
  for (const [, key, value, word] of text.matchAll(TERM)) {
    if (word && UUID.test(word)) (filter.ids ??= []).push(word);
    else if (word) filter.metadata.graph_id = word;
    else if (key.startsWith("values.")) (filter.values ??= {})[key.slice("values.".length)] = parseLoosely(value);
    else filter.metadata[key] = parseLoosely(value);
  }
  return filter;
}

const version = (thread) => `${thread.thread_id} ${thread.updated_at}`;

/** These make the server read each state, so they follow the list, and are asked for once. */
async function loadLastMessages(threads, known, signal) {
  const missing = threads.filter((thread) => thread.status === "idle" && !known.has(version(thread)));
  if (!missing.length) return;
  const ids = missing.map((thread) => thread.thread_id);
  const body = {
    ids,
    limit: ids.length,
    select: ["thread_id", "updated_at"],
    extract: { last: "values.messages[-1].content" },
  };
  for (const thread of await api.post("threads/search", body, signal)) {
    known.set(version(thread), clip(textOf(thread.extracted.last), 200));
  }
}

function table(threads, lastMessages) {
  const rows = threads.map((thread) => {
    const { graph_id: graph, assistant_id: _, ...metadata } = thread.metadata;
    const [question] = Object.values(thread.interrupts).flat();
    const failure = thread.error && `${thread.error.error}: ${thread.error.message}`;
    const latest = failure ?? (question ? questionText(question.value) : lastMessages.get(version(thread)));
    const tags = Object.entries(metadata)
      .slice(0, 3)
      .map(([key, value]) => clip(`${key}=${asText(value)}`, 40));
    return h("a.row", { href: link(`threads/${thread.thread_id}`), "data-item": thread.thread_id }, [
      status(thread.status),
      h("code", { title: thread.thread_id }, thread.thread_id.slice(0, 8)),
      h("span", asText(graph ?? "")),
      h("span", clip(latest ?? "", 200)),
      h(
        "span",
        tags.map((tag) => h("code.tag", tag)),
      ),
      ago(thread.updated_at),
    ]);
  });
  const headings = ["Status", "Thread", "Graph", "Latest", "Metadata", "Updated"].map((name) => h("span", name));
  return h("div.table", h("div.row.head", headings), rows);
}

function nothingFound({ q, status, page }) {
  if (q || status || page) return empty("No threads match", "A search matches whole values.");
  return empty(
    "No threads yet",
    "A thread holds a graph's state from run to run.",
    h("a.button.primary", { href: link("new") }, "Start a run"),
  );
}
