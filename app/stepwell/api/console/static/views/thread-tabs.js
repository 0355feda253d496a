// The middle of the thread view: the chat, the state, a step's changes, or the run's events.

import { empty, fill, h, redraw } from "../lib/dom.js";
import { isChat, isMessage } from "../lib/messages.js";
import { chatPart } from "../parts/chat.js";
import { changesPart } from "../parts/timeline.js";
import { valueTree } from "../parts/value.js";

const TABS = { chat: "Chat", state: "State", changes: "Changes", events: "Events" };
const NEAR_END = 60;

export function tabsPart(view) {
  const [nav, scroller] = [h("nav.tabs", { "aria-label": "View" }), h("div.scroll.padded")];
  const chat = chatPart();
  const panels = { chat: chat.element, state: h("div"), changes: h("div"), events: h("div.events") };
  const painters = {
    chat: () => chat.show(...conversation(view)),
    state: () =>
      redraw(panels.state, [view.state.checkpoint_id, view.watch.thread.updated_at], () =>
        valueTree(view.state.values),
      ),
    changes() {
      const changes = view.watch.history.changesIn(view.state);
      redraw(panels.changes, [view.state.checkpoint_id, Boolean(changes)], () => changesPart(changes));
    },
    events: eventPainter(view.watch, panels.events),
  };

  /** `drawDock` may change how much room there is, so it runs before the scroll position is put right. */
  function draw(drawDock) {
    const chats = conversation(view)[0].length > 0;
    const names = Object.keys(TABS).filter((name) => chats || name !== "chat");
    const tab = names.includes(view.query.tab) ? view.query.tab : names[0];
    redraw(nav, [names, tab, view.query], () =>
      names.map((name, index) =>
        h("a", { href: view.link({ tab: name }), "aria-current": name === tab, "data-key": index + 1 }, TABS[name]),
      ),
    );
    const switched = scroller.firstChild !== panels[tab];
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END;
    if (switched) fill(scroller, panels[tab]).scrollTop = 0;
    drawDock();
    painters[tab]();
    if ((switched || atEnd) && (tab === "chat" || tab === "events")) scroller.scrollTop = scroller.scrollHeight;
  }

  return { elements: [nav, scroller], draw };
}

/** The state's messages, then those that have been streamed and are not in it. */
function conversation({ state, past, watch: { live, isLive, activeRun, cutShort } }) {
  const stored = isChat(state.values?.messages) ? state.values.messages : [];
  const streaming = isLive && activeRun;
  const streamed = past ? [] : streaming ? [...live.drafts.values()] : cutShort;
  const known = new Set(stored.map((message) => message.id));
  const extra = streamed.filter((message) => isMessage(message) && !known.has(message.id));
  return [[...stored, ...extra], stored.length, !streaming && "Cut short, and not in the state"];
}

/** Appends, so that what has been unfolded stays so. */
function eventPainter(watch, panel) {
  let [source, painted] = [null, 0];
  return () => {
    const { live } = watch;
    if (source !== live) {
      [source, painted] = [live, 0];
      fill(panel, empty("No events", "These appear for a run that streams updates or custom events."));
    }
    if (!live?.log.length) return;
    if (!painted) fill(panel);
    for (const { number, kind, node, data } of live.log.filter((event) => event.number > painted)) {
      panel.append(h("article.event", h("header", h("span.tag", kind), h("code", node)), valueTree(data ?? null, 0)));
      painted = number;
    }
    while (panel.children.length > live.log.length) panel.firstChild.remove();
  };
}
