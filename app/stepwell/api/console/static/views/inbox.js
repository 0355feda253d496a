// Every paused thread, longest waiting first, with its questions ready to answer.

import { api } from "../lib/api.js";
import { empty, fill, h, redraw } from "../lib/dom.js";
import { ago } from "../lib/format.js";
import { asText } from "../lib/json.js";
import { link, repeat } from "../lib/route.js";
import { resume } from "../lib/runs.js";
import { pageOf, pager } from "../parts/pager.js";
import { questionPart } from "../parts/question.js";

const PAGE_SIZE = 20;
const PAUSED = { status: "interrupted" };
const SEARCH = {
  select: ["thread_id", "metadata", "interrupts", "updated_at"],
  sort_by: "updated_at",
  sort_order: "asc",
};

export function inboxView(signal) {
  const [list, footer] = [h("div.cards"), h("div")];
  let [page, cards] = [1, new Map()];

  async function load() {
    const paging = { limit: PAGE_SIZE, offset: (page - 1) * PAGE_SIZE };
    const [threads, total] = await Promise.all([
      api.post("threads/search", { ...PAUSED, ...SEARCH, ...paging }, signal),
      api.post("threads/count", PAUSED, signal),
    ]);
    // Cards stay in place while others come and go, so that a half-typed answer keeps its text and its focus.
    const before = cards;
    cards = new Map(threads.map(({ thread_id: id }) => [id, before.get(id) ?? list.appendChild(h("article.card"))]));
    for (const [id, card] of before) if (!cards.has(id)) card.remove();
    for (const thread of threads)
      redraw(cards.get(thread.thread_id), thread.interrupts, () => cardContent(thread, load));
    redraw(
      footer,
      [page, total],
      () =>
        pager(page, PAGE_SIZE, total, (to) => link("inbox", { page: to })) ??
        empty("Nothing is waiting", "A run that asks a question shows up here."),
    );
  }

  function show(query) {
    [page, cards] = [pageOf(query), new Map()];
    fill(list);
    return load();
  }

  repeat(load, 2000, signal);
  return { element: h("div.page.narrow", h("div.toolbar", h("h1", "Inbox")), list, footer), show };
}

function cardContent({ thread_id: id, metadata, interrupts, updated_at }, reload) {
  const questions = Object.values(interrupts).flat();
  const send = (answers) => resume(id, { answers }).finally(reload);
  return [
    h(
      "a.about",
      { href: link(`threads/${id}`), "data-item": id },
      h("b", asText(metadata.graph_id ?? "")),
      h("code", id),
      ago(updated_at),
    ),
    questions.map((question) => questionPart(question, undefined, send)),
    !questions.length && h("p.hint", "Paused without a question. Open the thread to continue it."),
  ];
}
