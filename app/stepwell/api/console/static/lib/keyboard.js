// Keyboard shortcuts. An element with `data-key` answers to that key, and j and k walk through `data-item`s.

export const SHORTCUTS = [
  ["t", "Threads"],
  ["i", "Inbox"],
  ["n", "New run"],
  ["/", "Search, or type a message"],
  ["j k", "Next and previous thread or step"],
  ["1 – 4", "Switch tabs"],
  ["e", "Edit state"],
  ["l", "Back to the latest step"],
  ["Ctrl Enter", "Submit a form"],
  ["Esc", "Leave a field or a dialog"],
];
const TYPING = "input, textarea, select";

export function listenForKeys() {
  addEventListener("keydown", (event) => {
    if (event.isComposing || event.defaultPrevented) return;
    if (event.target.matches(TYPING)) return inField(event);
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
    if (event.key === "j" || event.key === "k") return walk(event.key === "j" ? 1 : -1);
    const target = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
    if (!target) return;
    event.preventDefault();
    if (target.matches(TYPING)) target.focus();
    else target.click();
  });
}

function inField({ key, ctrlKey, metaKey, target }) {
  if (key === "Enter" && (ctrlKey || metaKey)) target.form?.requestSubmit();
  if (key === "Escape") target.blur();
}

function walk(direction) {
  const items = [...document.querySelectorAll("[data-item]")];
  const from = items.find((item) => item === document.activeElement) ?? items.find((item) => item.ariaCurrent);
  const next = items[from ? items.indexOf(from) + direction : 0];
  next?.focus();
  if (next?.matches(".step")) next.click();
}
