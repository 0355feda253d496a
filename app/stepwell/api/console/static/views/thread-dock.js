// The foot of the thread view: what the thread is waiting for, and the controls that move it on.

import { button, field, form, h, redraw } from "../lib/dom.js";
import { questionPart } from "../parts/question.js";
import { stepLimit, stepLimitInput } from "../parts/run-form.js";
import { stepTitle } from "../parts/timeline.js";
import { longText } from "../parts/value.js";

/** The tasks that a state has still to finish, each with its `path`. A subgraph's come after the task that holds them. */
export function unfinishedTasks(state, prefix = "") {
  return state.tasks
    .filter((task) => task.result == null || task.error)
    .flatMap((task) => {
      const path = prefix + task.name;
      return [{ ...task, path }, ...(task.state ? unfinishedTasks(task.state, `${path}:`) : [])];
    });
}

export function dockPart(view) {
  const [standing, composer] = [h("div.standing"), composerPart(view)];

  function draw() {
    const { thread, activeRun } = view.watch;
    const signature = [
      view.state.checkpoint_id,
      view.state.interrupts,
      Boolean(view.past),
      thread.status,
      thread.error,
      activeRun,
    ];
    redraw(standing, signature, () => (view.past ? lookingBack(view) : activeRun ? running(activeRun) : waiting(view)));
    const chats = view.assistant.schemas?.input_schema?.properties?.messages;
    composer.hidden = !chats || Boolean(view.past) || (!activeRun && view.state.interrupts.length > 0);
    composer.querySelector("button").disabled = Boolean(activeRun);
  }

  return { element: h("div.dock", standing, composer), draw };
}

function composerPart({ actions, watch }) {
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!watch.activeRun) input.form.requestSubmit();
  };
  const input = h("textarea", {
    "aria-label": "Message",
    placeholder: "Send a message",
    rows: 1,
    required: true,
    "data-key": "/",
    onkeydown,
  });
  const send = async () => {
    const content = input.value;
    await actions.run({ input: { messages: [{ role: "user", content }] } });
    if (input.value === content) input.value = "";
  };
  return form("form.actions", send, input, h("button", "Send"));
}

function running(run) {
  return h("p.hint.working", { role: "status" }, run.status === "pending" ? "Queued" : "Running");
}

function lookingBack(view) {
  const { past, actions, watch } = view;
  return [
    failure(unfinishedTasks(past)),
    h("section.banner", [
      h("p", `Step ${past.metadata.step}: `, stepTitle(watch.history, past)),
      h("div.actions", [
        past.next.length > 0 && !watch.activeRun && button("button.primary", "Fork from here", () => actions.run({})),
        h("a.button", { href: view.link({ step: "", tab: "" }), "data-key": "l" }, "Back to latest"),
      ]),
    ]),
  ];
}

function waiting({ state, watch, actions }) {
  const tasks = unfinishedTasks(state);
  const asker = ({ id }) => tasks.findLast((task) => task.interrupts.some((question) => question.id === id));
  const questions = state.interrupts.filter(asker);
  return [
    failure(tasks, watch.thread.error),
    questions.map((question) => questionPart(question, asker(question).path, (answers) => actions.resume({ answers }))),
    !questions.length && state.next.length > 0 && continuation(state.next, watch.thread.error, actions),
  ];
}

function failure(tasks, error) {
  const failed = tasks.findLast((task) => task.error);
  if (!failed && !error) return undefined;
  return h("section.failure", { "aria-label": "Error" }, [
    h("header", h("strong", error?.error ?? "Failed"), failed && h("code", failed.path)),
    h("pre", longText(error?.message ?? failed.error)),
  ]);
}

function continuation(next, error, actions) {
  const limit = stepLimitInput("as before");
  return form("form.banner", () => actions.resume(stepLimit(limit)), [
    h("p", "Next: ", h("code", [...new Set(next)].join(", "))),
    h("div.actions", [
      field("Step limit", limit),
      button("button", "One step", () => actions.resume({ interrupt_after: "*" })),
      h("button.primary", error ? "Retry" : "Continue"),
    ]),
  ]);
}
