// What changed between two states.

import { isObject, same } from "./json.js";

/** One `{key, before, after}` for each changed key. For a list or a dict, these hold only the part that changed. */
export function changes(before, after) {
  const [old, now] = [before, after].map(
    (state) => new Map(Object.entries(isObject(state) ? state : { value: state })),
  );
  return [...new Set([...now.keys(), ...old.keys()])]
    .filter((key) => !same(old.get(key), now.get(key)))
    .map((key) => ({ key, ...narrow(old.get(key), now.get(key)) }));
}

function narrow(before, after) {
  if (Array.isArray(after) && (before === undefined || Array.isArray(before))) {
    const [old, now] = [(before ?? []).map(write), after.map(write)];
    const [removed, added] = [without(before ?? [], old, now), without(after, now, old)];
    if (removed.length || added.length) return { before: some(removed), after: some(added), list: true };
  }
  if (isObject(before) && isObject(after)) return { before: differing(before, after), after: differing(after, before) };
  return { before, after };
}

const write = (item) => JSON.stringify(item);
const some = (part) => (Object.keys(part).length ? part : undefined);

/** The items whose text has no partner among `others`. Repeats are paired off one by one. */
function without(items, texts, others) {
  const left = new Map();
  for (const text of others) left.set(text, (left.get(text) ?? 0) + 1);
  return items.filter((_, index) => {
    const partners = left.get(texts[index]) ?? 0;
    left.set(texts[index], partners - 1);
    return partners <= 0;
  });
}

function differing(from, other) {
  return some(Object.fromEntries(Object.entries(from).filter(([key, value]) => !same(value, other[key]))));
}

export function summarize({ key, before, after, list }) {
  return list ? [key, after && `+${after.length}`, before && `−${before.length}`].filter(Boolean).join(" ") : key;
}
