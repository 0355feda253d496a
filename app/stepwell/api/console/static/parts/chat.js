// Messages as a conversation. Only the end of a long one is drawn until more is asked for.

import { h, redraw } from "../lib/dom.js";
import { clip } from "../lib/format.js";
import { asText, isObject } from "../lib/json.js";
import { attachmentsOf, roleOf, textOf } from "../lib/messages.js";
import { longText, valueTree } from "./value.js";

const WINDOW = 60;
const SPEAKERS = new Map([
  ["human", "User"],
  ["ai", "Assistant"],
  ["tool", "Tool"],
  ["system", "System"],
]);

export function chatPart() {
  const earlier = h("button.quiet.earlier", { onclick: showEarlier });
  const list = h("div.messages");
  let [count, last] = [WINDOW, []];

  function showEarlier() {
    const first = list.firstChild;
    count += 4 * WINDOW;
    const added = Math.min(count, last[0].length) - list.children.length;
    list.prepend(...Array.from({ length: added }, () => h("div")));
    show(...last);
    first.scrollIntoView({ block: "center" });
  }

  /** The messages from index `settled` on are not in the state, and carry `note`. */
  function show(messages, settled, note) {
    last = [messages, settled, note];
    const from = Math.max(0, messages.length - count);
    earlier.hidden = !from;
    earlier.textContent = `Show earlier messages (${from.toLocaleString()})`;
    while (list.children.length > messages.length - from) list.lastChild.remove();
    messages.slice(from).forEach((message, index) => {
      const remark = from + index >= settled && note;
      redraw(list.children[index] ?? list.appendChild(h("div")), [message, remark], () => messagePart(message, remark));
    });
  }

  return { element: h("div.chat", earlier, list), show };
}

export function messagePart(message, note) {
  const [role, text] = [roleOf(message), textOf(message.content)];
  const calls = Array.isArray(message.tool_calls) ? message.tool_calls.filter(isObject) : [];
  return h("article.message", { "data-role": role, "data-failed": message.status === "error" }, [
    h("div.speaker", SPEAKERS.get(role) ?? role),
    h("div.said", [
      role === "tool" && message.name && h("div.source", asText(message.name)),
      text && h("div.text", longText(text)),
      attachmentsOf(message.content).map((block) => folded(asText(block.type ?? "block"), "", block)),
      calls.map((call) => folded(asText(call.name ?? ""), argumentsOf(call.args), call)),
      note && h("small.note", note),
    ]),
  ]);
}

function argumentsOf(args) {
  if (!isObject(args)) return asText(args ?? "");
  return Object.entries(args)
    .map(([name, value]) => `${name}: ${JSON.stringify(value)}`)
    .join(", ");
}

function folded(title, preview, value) {
  return h("details.call", h("summary", h("b", title), h("span.preview", clip(preview, 200))), valueTree(value));
}
