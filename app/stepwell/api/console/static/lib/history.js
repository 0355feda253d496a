// A thread's checkpoints, newest first, and the branches that they form.

import { api } from "./api.js";
import { changes } from "./diff.js";

// Every entry carries the whole state, so the larger that is, the fewer are asked for at once.
const PAGE = { bytes: 2_000_000, least: 4, most: 50 };

export class History {
  entries = [];
  complete = false;
  #byId = new Map();
  #changes = new Map();
  #pageSize = PAGE.least;

  constructor(threadId, signal) {
    this.path = `threads/${threadId}`;
    this.signal = signal;
  }

  async loadNewest(values) {
    const fitting = Math.floor(PAGE.bytes / JSON.stringify(values).length);
    this.#pageSize = Math.max(PAGE.least, Math.min(PAGE.most, fitting));
    const page = await this.#page();
    const joined = this.entries.findIndex((entry) => entry.checkpoint_id === page.at(-1)?.checkpoint_id);
    if (joined < 0) this.complete = page.length < this.#pageSize;
    this.entries = joined < 0 ? page : [...page, ...this.entries.slice(joined + 1)];
    this.#byId = new Map(this.entries.map((entry) => [entry.checkpoint_id, entry]));
  }

  async loadEarlier() {
    const last = this.entries.at(-1).checkpoint_id;
    const page = await this.#page(last);
    if (this.entries.at(-1).checkpoint_id !== last) return;
    this.complete = page.length < this.#pageSize;
    this.entries = [...this.entries, ...page];
    for (const entry of page) this.#byId.set(entry.checkpoint_id, entry);
  }

  /** Loads a step, with the parent that it is compared with, however far back it lies. */
  async reach(id) {
    const entry = await this.#one(id);
    if (!entry.parent_checkpoint_id) return entry;
    await this.#one(entry.parent_checkpoint_id).catch((error) => {
      if (error.status !== 404) throw error; // A pruned thread has lost its parents.
    });
    return entry;
  }

  parentOf(entry) {
    return this.#byId.get(entry.parent_checkpoint_id);
  }

  /** Undefined while the parent is not loaded. */
  changesIn(entry) {
    const parent = this.parentOf(entry);
    if (entry.metadata.source === "input") return []; // The input is applied by the next step.
    if (!this.#changes.has(entry.checkpoint_id) && (parent || !entry.parent_checkpoint_id)) {
      this.#changes.set(entry.checkpoint_id, changes(parent?.values ?? {}, entry.values));
    }
    return this.#changes.get(entry.checkpoint_id);
  }

  /** The ids from the latest checkpoint back to the first, without abandoned branches. */
  mainLine() {
    const ids = new Set();
    for (let entry = this.entries[0]; entry; entry = this.parentOf(entry)) ids.add(entry.checkpoint_id);
    return ids;
  }

  /** The nodes whose step made this checkpoint. */
  authorsOf(entry) {
    return entry.metadata.source === "loop" ? (this.parentOf(entry)?.next ?? []) : [];
  }

  #page(before) {
    return api.post(`${this.path}/history`, { limit: this.#pageSize, before }, this.signal);
  }

  async #one(id) {
    const entry = this.#byId.get(id) ?? (await api.get(`${this.path}/state/${encodeURIComponent(id)}`, this.signal));
    this.#byId.set(id, entry);
    return entry;
  }
}

/** For each entry: its lane, and the lanes `joining` it from above, and those `passing` it by. */
export function lanes(entries) {
  let awaited = [];
  return entries.map(({ checkpoint_id: id, parent_checkpoint_id: parent }) => {
    const where = (test) => awaited.flatMap((each, lane) => (test(each) ? [lane] : []));
    const [joining, passing] = [where((each) => each === id), where((each) => each && each !== id)];
    const lane = joining[0] ?? where((each) => !each)[0] ?? awaited.length;
    awaited = awaited.map((each) => (each === id ? null : each));
    awaited[lane] = parent;
    return { lane, joining, passing, continues: Boolean(parent) };
  });
}
