// Keeps one thread up to date: its record, state, history, and the stream of any run that is going on.

import { api } from "./api.js";
import { report } from "./dom.js";
import { History } from "./history.js";
import { Live } from "./live.js";
import { pause, repeat } from "./route.js";

const FIELDS = ["thread_id", "status", "metadata", "error", "updated_at"];
const EXPIRED = 410;
const POLL_MS = 1500;
const REST_MS = 250;

export class Watch {
  thread;
  state;
  runs = [];
  /** The stream of the latest run that was followed. */
  live;
  /** Messages that a cancelled or failed run was in the middle of. */
  cutShort = [];
  #following = false;
  #refreshing;
  #stale = false;

  constructor(threadId, signal, onChange) {
    Object.assign(this, { threadId, signal, onChange, path: `threads/${threadId}` });
    this.history = new History(threadId, signal);
    repeat(() => this.#poll(), POLL_MS, signal);
  }

  get activeRun() {
    return this.runs.find((run) => run.status === "running") ?? this.runs.findLast((run) => run.status === "pending");
  }

  get currentRun() {
    return this.activeRun ?? this.runs[0];
  }

  /** Whether `live` is about the current run. */
  get isLive() {
    return Boolean(this.live) && this.live.runId === this.currentRun?.run_id;
  }

  /** Calls that come while it is loading share one more round. */
  refresh() {
    this.#stale = true;
    this.#refreshing ??= this.#catchUp().finally(() => (this.#refreshing = undefined));
    return this.#refreshing;
  }

  async #catchUp() {
    while (this.#stale) {
      this.#stale = false;
      await this.#load();
      if (this.#stale) await pause(REST_MS);
    }
  }

  async #load() {
    // The record comes first: if the thread moves on during the other requests, the next poll sees that it has.
    const thread = await this.#record();
    const [runs, state] = await Promise.all([
      api.get(`${this.path}/runs?limit=50&select=run_id,status,created_at`, this.signal),
      api.get(`${this.path}/state?subgraphs=true`, this.signal),
    ]);
    if (this.thread?.status !== thread.status) dispatchEvent(new Event("threadchange"));
    const [cutShort] = await Promise.all([this.#partial(runs[0], state), this.history.loadNewest(state.values)]);
    Object.assign(this, { thread, runs, state, cutShort });
    if (this.currentRun && !this.#following && (this.activeRun || !this.isLive)) this.#follow(this.currentRun);
    this.onChange();
  }

  async #record() {
    const [thread] = await api.post("threads/search", { ids: [this.threadId], select: FIELDS }, this.signal);
    if (!thread) throw new Error(`There is no thread ${this.threadId}.`);
    return thread;
  }

  async #partial(run, state) {
    if (!["interrupted", "error", "timeout"].includes(run?.status) || !state.next.length) return [];
    const output = await api.get(`${this.path}/runs/${run.run_id}/partial`, this.signal).catch((error) => {
      if (error.status !== EXPIRED) throw error;
    });
    return output?.messages ?? [];
  }

  /** Notices what other clients do, and picks up a stream that broke. */
  async #poll() {
    if (!this.thread) return;
    const { status, updated_at } = await this.#record();
    const moved = status !== this.thread.status || updated_at !== this.thread.updated_at;
    if (moved || (status === "busy" && !this.#following)) await this.refresh();
  }

  /** Of a run that is over, only the light events are replayed. */
  async #follow(run) {
    const active = run === this.activeRun;
    const query = `last_event_id=-1&stream_mode=${active ? "" : "updates,custom"}`;
    const live = (this.live = new Live(run.run_id));
    this.#following = true;
    try {
      for await (const event of api.events(`${this.path}/runs/${run.run_id}/stream?${query}`, this.signal)) {
        if (live.take(event) && active) this.refresh().catch(report);
        this.onChange();
      }
      if (active) await this.refresh();
    } catch (error) {
      if (error.status !== EXPIRED) report(error);
    }
    this.#following = false;
    if (this.currentRun && !this.isLive) this.#follow(this.currentRun);
  }
}
