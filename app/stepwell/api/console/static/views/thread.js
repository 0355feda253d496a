// One thread: its graph, its conversation or state, and its history.

import { api } from "../lib/api.js";
import { button, empty, fill, h, redraw, report } from "../lib/dom.js";
import { status } from "../lib/format.js";
import { asText } from "../lib/json.js";
import { go, link } from "../lib/route.js";
import { Watch } from "../lib/watch.js";
import { graphPart } from "../parts/graph.js";
import { timelinePart } from "../parts/timeline.js";
import { threadActions } from "./thread-actions.js";
import { dockPart, unfinishedTasks } from "./thread-dock.js";
import { tabsPart } from "./thread-tabs.js";

export function threadView(signal, threadId) {
  return new ThreadView(signal, encodeURIComponent(threadId));
}

class ThreadView {
  query = {};
  /** The earlier checkpoint that is being looked at, if any. */
  past;
  /** `{id, drawing, schemas, graph}` of the thread's assistant. */
  assistant = {};
  #frame;

  constructor(signal, threadId) {
    this.watch = new Watch(threadId, signal, () => (this.#frame ??= requestAnimationFrame(() => this.#draw())));
    this.actions = threadActions(this);
    [this.bar, this.graphPane, this.steps] = [
      h("header.bar"),
      h("section.pane.graph-pane"),
      h("nav.scroll", { "aria-label": "History" }),
    ];
    [this.tabs, this.dock] = [tabsPart(this), dockPart(this)];
    const centre = h("section.pane", this.tabs.elements, this.dock.element);
    this.element = h(
      "div.thread",
      this.bar,
      h("div.panes", this.graphPane, centre, h("section.pane", h("h2", "History"), this.steps)),
    );
  }

  /** The checkpoint on show. */
  get state() {
    return this.past ?? this.watch.state;
  }

  link(changed) {
    return link(this.watch.path, { ...this.query, ...changed });
  }

  async show(query) {
    this.query = query;
    try {
      if (!this.watch.thread) await this.watch.refresh();
    } catch (error) {
      fill(this.element, empty("This thread cannot be shown", error.message));
      return;
    }
    const isPast = query.step && query.step !== this.watch.state.checkpoint_id;
    const past = isPast ? await this.watch.history.reach(query.step).catch(report) : undefined;
    if (this.query === query) this.past = past;
    this.watch.onChange();
  }

  /** After an action, the latest state is what matters. */
  async showLatest() {
    this.past = undefined;
    if (this.query.step) go(this.watch.path);
    await this.watch.refresh();
  }

  #draw() {
    this.#frame = undefined;
    const { thread, history, runs, activeRun } = this.watch;
    const assistantId = thread.metadata.assistant_id ?? thread.metadata.graph_id;
    if (assistantId && assistantId !== this.assistant.id) this.#loadAssistant(assistantId);
    this.assistant.graph?.light(this.#nodeStates());
    redraw(this.bar, [thread.status, thread.metadata, activeRun, Boolean(this.assistant.schemas)], () =>
      this.#barContent(),
    );
    const selected = this.state.checkpoint_id;
    redraw(
      this.steps,
      [history.entries[0]?.checkpoint_id, history.entries.length, thread.updated_at, selected, this.query.tab],
      () => [
        timelinePart(history, runs, selected, (step) => this.link({ step, tab: this.query.tab ?? "changes" })),
        !history.complete &&
          button("button.quiet.earlier", "Load earlier steps", () => history.loadEarlier().then(this.watch.onChange)),
      ],
    );
    this.tabs.draw(this.dock.draw);
  }

  async #loadAssistant(id) {
    const [assistant, path] = [(this.assistant = { id }), `assistants/${encodeURIComponent(id)}`];
    try {
      const load = (what) => api.get(`${path}/${what}`, this.watch.signal);
      [assistant.drawing, assistant.schemas] = await Promise.all([load("graph?xray=true"), load("schemas")]);
      assistant.graph = graphPart(assistant.drawing);
      fill(this.graphPane, h("h2", "Graph"), assistant.graph.element);
    } catch (error) {
      fill(this.graphPane, h("h2", "Graph"), empty("The graph cannot be drawn", error.message));
    }
    this.watch.onChange();
  }

  #barContent() {
    const { thread, activeRun } = this.watch;
    return [
      h("h1", asText(thread.metadata.graph_id ?? "Thread")),
      h("code.id", thread.thread_id),
      status(thread.status),
      h(
        "div.actions",
        activeRun
          ? button("button.danger", "Cancel run", this.actions.cancel)
          : [
              this.assistant.schemas && [
                button("button", "New input", this.actions.newInput),
                button("button", "Edit state", this.actions.edit, { "data-key": "e" }),
              ],
              button("button.quiet", "Delete", this.actions.remove),
            ],
      ),
    ];
  }

  /** What the checkpoints say about the turn on show, and on top of that what the stream says. */
  #nodeStates() {
    const { history, live, isLive, activeRun } = this.watch;
    const states = new Map();
    for (let entry = this.state; entry && entry.metadata.source !== "input"; entry = history.parentOf(entry)) {
      for (const node of history.authorsOf(entry)) states.set(node, "done");
    }
    if (this.state.checkpoint_id && !this.state.next.length) states.set("__end__", "done");
    const streamed = !this.past && isLive;
    if (streamed) for (const path of live.done) states.set(path, "done");
    if (streamed && activeRun && live.running.size) {
      for (const path of live.running.values()) states.set(path, "running");
      return states;
    }
    for (const { path, error, interrupts } of unfinishedTasks(this.state)) {
      const waiting = error ? "failed" : interrupts.length ? "paused" : "next";
      states.set(path, !this.past && activeRun?.status === "running" ? "running" : waiting);
    }
    if (this.past) for (const node of this.past.next) if (states.get(node) !== "failed") states.set(node, "next");
    return states;
  }
}
