// Starting runs, so that whoever opens the thread can watch them.

import { api } from "./api.js";

const WATCHABLE = { stream_mode: ["updates", "messages-tuple", "tasks", "custom"], stream_subgraphs: true };

export function startRun(threadId, body) {
  return api.post(`threads/${threadId}/runs`, { ...WATCHABLE, multitask_strategy: "reject", ...body });
}

/** Sends a new input, or replays from a checkpoint, as the thread's last run was set up. */
export async function runAgain(threadId, body) {
  return startRun(threadId, await asBefore(threadId, body));
}

/** With `{answers: {id: value}}` it answers questions. Without, it continues. */
export async function resume(threadId, body) {
  await api.begin(`threads/${threadId}/resume/stream`, { ...WATCHABLE, ...(await asBefore(threadId, body)) });
  dispatchEvent(new Event("threadchange"));
}

async function asBefore(threadId, body) {
  const [run] = await api.get(`threads/${threadId}/runs?limit=1&select=assistant_id,kwargs`);
  if (!run) return body;
  const { context, config } = run.kwargs;
  return { assistant_id: run.assistant_id, context, ...body, config: { ...config, ...body.config } };
}
