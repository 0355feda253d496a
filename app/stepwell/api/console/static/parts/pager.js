// Paging through threads.

import { h } from "../lib/dom.js";

export const pageOf = (query) => Math.max(1, Number.parseInt(query.page) || 1);

export function pager(page, size, total, linkTo) {
  if (!total) return undefined;
  const [first, last] = [Math.min(total, (page - 1) * size + 1), Math.min(total, page * size)];
  const turn = (label, to, possible) =>
    h("a.button", possible ? { href: linkTo(to) } : { "aria-disabled": true }, label);
  return h("footer.pager", [
    h("span", `${first.toLocaleString()}–${last.toLocaleString()} of ${total.toLocaleString()}`),
    turn("Previous", page - 1, page > 1),
    turn("Next", page + 1, last < total),
  ]);
}
