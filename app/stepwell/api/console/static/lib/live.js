// What a run's stream has said so far.

import { isObject, parseLoosely } from "./json.js";
import { textOf } from "./messages.js";

const LOG_LENGTH = 200;

export class Live {
  /** The paths of the nodes that are running, such as `research:search`, by task id. */
  running = new Map();
  /** The paths of the nodes that have finished. */
  done = new Set();
  /** Messages by id, whole or still arriving. */
  drafts = new Map();
  log = [];
  count = 0;

  constructor(runId) {
    this.runId = runId;
  }

  /** Returns whether the thread's stored state has moved on. */
  take({ event, data }) {
    const [mode, ...namespace] = event.split("|");
    const path = (node) => [...namespace.map((part) => part.split(":")[0]), node].filter(Boolean).join(":");
    if (mode === "metadata") this.#restart();
    else if (mode === "tasks") this.#task(path(data.name), data);
    else if (mode === "messages") this.#token(data[0]);
    else if (mode === "messages/partial") for (const message of data) this.drafts.set(message.id, message);
    else if (mode === "custom" || mode === "error") this.#note(mode, path(), data);
    else if (mode === "updates" && isObject(data)) this.#updates(data, path);
    return !namespace.length && ["metadata", "updates", "values"].includes(mode);
  }

  /** After a crash, the node that was cut off starts again. */
  #restart() {
    this.running.clear();
    this.drafts.clear();
  }

  #task(path, task) {
    if ("input" in task) this.running.set(task.id, path);
    else this.running.delete(task.id);
  }

  #updates(updates, path) {
    for (const [node, update] of Object.entries(updates)) {
      if (node === "__interrupt__") this.#note("pause", path(), update);
      if (node.startsWith("__")) continue;
      this.done.add(path(node));
      this.#note("update", path(node), update);
    }
  }

  #token(chunk) {
    if (chunk.type !== "AIMessageChunk") return this.drafts.set(chunk.id, chunk);
    const before = this.drafts.get(chunk.id);
    const calls = new Map(before?.calls);
    for (const { index, id, name, args } of chunk.tool_call_chunks ?? []) {
      const call = calls.get(index) ?? { args: "" };
      calls.set(index, { id: call.id ?? id, name: call.name ?? name, args: call.args + (args ?? "") });
    }
    const tool_calls = [...calls.values()].map((call) => ({ ...call, args: parseLoosely(call.args) }));
    const content = (before?.content ?? "") + textOf(chunk.content);
    this.drafts.set(chunk.id, { type: "ai", id: chunk.id, content, tool_calls, calls });
  }

  #note(kind, node, data) {
    this.log.push({ number: ++this.count, kind, node, data });
    if (this.log.length > LOG_LENGTH) this.log.shift();
  }
}
