// Short readable forms of times, ids and statuses.

import { h } from "./dom.js";

const STATUSES = { idle: "Idle", busy: "Running", interrupted: "Paused", error: "Failed" };
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
];

export const STATUS_NAMES = Object.entries(STATUSES);
export const status = (name) => h("span.status", { "data-status": name }, STATUSES[name]);
export const clip = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);
export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export function duration(ms) {
  if (ms < 1) return "<1 ms";
  if (ms < 1000) return `${Math.round(ms)} ms`;
  return ms < 60_000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.floor(ms / 60_000)} min ${Math.floor(ms / 1000) % 60} s`;
}

export function ago(timestamp) {
  const seconds = (Date.now() - Date.parse(timestamp)) / 1000;
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? [];
  const text = unit ? `${Math.floor(seconds / size)} ${unit} ago` : "just now";
  return h("time", { datetime: timestamp, title: new Date(timestamp).toLocaleString() }, text);
}
