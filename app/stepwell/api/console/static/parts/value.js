// Any JSON value as a tree. What is folded or far down a list is not built until it is asked for.

import { fill, h } from "../lib/dom.js";
import { clip, plural } from "../lib/format.js";
import { isContainer } from "../lib/json.js";

const [BATCH, LONG_TEXT, PREVIEW] = [100, 4000, 120];

export function valueTree(value, depth = 1) {
  return h(
    "div.tree",
    isContainer(value) && Object.keys(value).length ? rows(Object.entries(value), depth) : leaf(value),
  );
}

function rows(entries, depth) {
  const rest = entries.slice(BATCH);
  const onclick = ({ target }) => target.replaceWith(...rows(rest, depth).filter(Boolean));
  const more = rest.length > 0 && h("button.quiet", { onclick }, `${rest.length.toLocaleString()} more`);
  return [...entries.slice(0, BATCH).map(([key, value]) => row(key, value, depth)), more];
}

function row(key, value, depth) {
  const name = h("span.key", key);
  const size = isContainer(value) ? Object.keys(value).length : 0;
  if (!size) return h("div.pair", name, leaf(value));
  const children = h("div.children");
  const preview = Array.isArray(value) && size > 5 ? plural(size, "item") : clip(JSON.stringify(value), PREVIEW);
  const ontoggle = () => children.hasChildNodes() || fill(children, rows(Object.entries(value), depth - 1));
  return h(
    "details",
    { ontoggle, open: depth > 0 && size <= 12 },
    h("summary", name, h("span.preview", preview)),
    children,
  );
}

function leaf(value) {
  return typeof value === "string" ? h("span.string", longText(value)) : h("span.literal", JSON.stringify(value));
}

export function longText(text) {
  if (text.length <= LONG_TEXT) return text;
  const onclick = ({ target }) => target.replaceWith(text.slice(LONG_TEXT));
  return [
    text.slice(0, LONG_TEXT),
    h("button.quiet", { onclick }, `${plural(text.length - LONG_TEXT, "more character")}`),
  ];
}
