// Shows the view that the address names, and wires up the top bar.

import { offerSignOut } from "./lib/key.js";
import { api } from "./lib/api.js";
import { dialog, h, report } from "./lib/dom.js";
import { SHORTCUTS, listenForKeys } from "./lib/keyboard.js";
import { currentRoute, repeat } from "./lib/route.js";
import { inboxView } from "./views/inbox.js";
import { launchView } from "./views/launch.js";
import { threadView } from "./views/thread.js";
import { threadsView } from "./views/threads.js";

const VIEWS = new Map([
  ["threads", threadsView],
  ["inbox", inboxView],
  ["new", launchView],
]);
const main = document.querySelector("main");
let shown;

/** A view is `{element, show(query)}`. It lasts while only the query changes, and `signal` ends its work. */
async function navigate() {
  const { section, id, query } = currentRoute();
  if (shown?.section !== section || shown.id !== id) {
    shown?.life.abort();
    const life = new AbortController();
    const create = section === "threads" && id ? threadView : (VIEWS.get(section) ?? threadsView);
    shown = { section, id, life, view: create(life.signal, id) };
    main.replaceChildren(shown.view.element);
    main.focus();
    for (const link of document.querySelectorAll(".top nav a")) {
      link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
    }
    document.title = `${id ? id.slice(0, 8) : section} · stepwell`;
  }
  await shown.view.show(query);
}

async function countWaiting() {
  const count = await api.post("threads/count", { status: "interrupted" });
  document.querySelector("#waiting").textContent = count ? count.toLocaleString() : "";
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (document.documentElement.dataset.theme ?? system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = localStorage.stepwellTheme = theme;
}

function showShortcuts() {
  const rows = SHORTCUTS.map(([key, meaning]) => [h("dt", h("kbd", key)), h("dd", meaning)]);
  dialog("Shortcuts", h("dl.shortcuts", rows));
}

if (localStorage.stepwellTheme) document.documentElement.dataset.theme = localStorage.stepwellTheme;
document.querySelector("#theme").onclick = switchTheme;
document.querySelector("#help").onclick = showShortcuts;
addEventListener("hashchange", () => navigate().catch(report));
addEventListener("threadchange", () => countWaiting().catch(report));
offerSignOut();
listenForKeys();
repeat(countWaiting, 5000);
await Promise.all([navigate(), countWaiting()]).catch(report);
