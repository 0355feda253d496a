// Everything that a link must restore is in the address's fragment, which works under any prefix.

import { report } from "./dom.js";

export function currentRoute() {
  const [path, search] = location.hash.split("?");
  const [, section, id] = path.split("/");
  return { section: section || "threads", id, query: Object.fromEntries(new URLSearchParams(search)) };
}

export function link(path, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${path}${search && `?${search}`}`;
}

export function go(path, query) {
  location.hash = link(path, query);
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Calls `work` every so often while the tab is in view, never twice at once. */
export async function repeat(work, ms, signal) {
  for (await pause(ms); !signal?.aborted; await pause(ms)) {
    if (!document.hidden) await work().catch(report);
  }
}
