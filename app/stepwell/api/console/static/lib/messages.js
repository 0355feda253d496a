// Reading chat messages, which come from users' graphs and so may have any shape.

import { asText, isObject } from "./json.js";

const ROLES = new Map([
  ["user", "human"],
  ["assistant", "ai"],
  ["AIMessageChunk", "ai"],
]);

export const isMessage = (value) => isObject(value) && "content" in value && Boolean(value.type ?? value.role);
export const isChat = (value) => Array.isArray(value) && value.every(isMessage);

export function roleOf(message) {
  const role = asText(message.type ?? message.role);
  return ROLES.get(role) ?? role;
}

export function textOf(content) {
  if (!Array.isArray(content)) return asText(content ?? "");
  return content.map((block) => (isObject(block) ? asText(block.text ?? "") : asText(block))).join("");
}

/** Images, files, reasoning and the like. Tool calls are left out, as a message lists those by themselves. */
export function attachmentsOf(content) {
  const blocks = Array.isArray(content) ? content.filter(isObject) : [];
  return blocks.filter(
    (block) => !("text" in block) && !/^(tool_use|tool_call|function_call)/.test(asText(block.type)),
  );
}
