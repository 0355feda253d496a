// An open question, and the ways to answer it. An answer always names the question's id.

import { button, field, form, h } from "../lib/dom.js";
import { asText, isObject, parseField, parseLoosely, pretty } from "../lib/json.js";
import { schemaFields } from "./fields.js";
import { valueTree } from "./value.js";

const PROMPT_KEYS = ["question", "message", "prompt"];
const CHOICE_KEYS = ["options", "choices"];
const DECISIONS = new Map([
  ["approve", "Approve"],
  ["edit", "Edit"],
  ["reject", "Reject"],
  ["respond", "Respond"],
]);

/** `send(answers)` gets `{id: answer}`. */
export function questionPart({ id, value, response_schema: schema }, node, send) {
  const answer = (given) => send({ [id]: given });
  const heading = h("header", h("strong", "Waiting for an answer"), node && h("code", node));
  return h(
    "section.question",
    { "aria-label": "Question" },
    heading,
    toolReview(value, answer) ?? ask(value, schema, answer),
  );
}

export function questionText(value) {
  const actions = reviewedActions(value);
  if (actions) return `Review ${actions.map(({ name }) => name).join(", ")}`;
  return asText(promptKey(value) ? value[promptKey(value)] : value);
}

const promptKey = (value) => isObject(value) && PROMPT_KEYS.find((key) => typeof value[key] === "string");

function ask(value, schema, answer) {
  const choiceKey = isObject(value) && CHOICE_KEYS.find((key) => Array.isArray(value[key]));
  const prompt = typeof value === "string" || promptKey(value);
  const rest = isObject(value) ? Object.entries(value).filter(([key]) => key !== prompt && key !== choiceKey) : [];
  return [
    prompt ? h("p.prompt", questionText(value)) : !isObject(value) && valueTree(value),
    rest.length > 0 && valueTree(Object.fromEntries(rest)),
    schema?.properties
      ? structured(schema, answer)
      : typed(schema, schema?.enum ?? (choiceKey && value[choiceKey]), answer),
  ];
}

function structured(schema, answer) {
  const fields = schemaFields(schema, "Answer");
  return form(
    "form.fields",
    () => answer(fields.read()),
    fields.elements,
    h("div.actions", h("button.primary", "Answer")),
  );
}

function typed(schema, choices, answer) {
  const yesOrNo =
    !schema?.type || schema.type === "boolean"
      ? [
          ["Yes", true],
          ["No", false],
        ]
      : [];
  const offered = choices ? choices.map((choice) => [asText(choice), choice]) : yesOrNo;
  const isText = schema?.type === "string";
  const input = h("input", { "aria-label": "Answer", placeholder: isText ? "Text" : "Text or JSON", required: true });
  return form("form.actions", () => answer(isText ? input.value : parseLoosely(input.value)), [
    offered.map(([label, given]) =>
      button(given === true ? "button.primary" : "button", label, () => answer(given), {
        title: JSON.stringify(given),
      }),
    ),
    input,
    h("button", "Answer"),
  ]);
}

/** The tool calls in a question from the human-in-the-loop middleware, each with the decisions that it allows. */
function reviewedActions(value) {
  if (!isObject(value)) return undefined;
  if (value.type === "tool_approval") return [{ ...value, allowed: value.allowed_decisions }];
  const { action_requests: actions, review_configs: configs } = value;
  if (![actions, configs].every((list) => Array.isArray(list) && list.length && list.every(isObject))) return undefined;
  return actions.map((action) => ({
    ...action,
    allowed: configs.find((config) => config.action_name === action.name)?.allowed_decisions,
  }));
}

/** The answer goes once every call has a decision. */
function toolReview(value, answer) {
  const actions = reviewedActions(value);
  const decisions = actions?.map(() => undefined);
  const decide = (index) => async (decision) => {
    decisions[index] = decision;
    if (decisions.every(Boolean)) await answer(value.action_requests ? { decisions } : decision);
  };
  return actions?.map((action, index) => actionReview(action, decide(index)));
}

function actionReview({ name, args, description, allowed }, decide) {
  const detail = h("div");
  const choose = (type) => {
    for (const each of buttons) each.ariaPressed = String(each.value === type);
    detail.replaceChildren();
    if (type === "approve") return decide({ type });
    detail.append(decisionForm(type, name, args, decide));
    detail.querySelector("textarea").focus();
    return decide(undefined); // An earlier choice no longer stands.
  };
  const buttons = [...DECISIONS]
    .filter(([type]) => !Array.isArray(allowed) || allowed.includes(type))
    .map(([type, label]) =>
      button(type === "approve" ? "button.primary" : "button", label, () => choose(type), { value: type }),
    );
  // The default description goes on to repeat the name and the arguments.
  const remark = asText(description ?? "").split("\n\nTool: ")[0];
  return h(
    "div.review",
    h("p.prompt", h("code", asText(name)), h("small", remark)),
    valueTree(args ?? {}),
    h("div.actions", buttons),
    detail,
  );
}

function decisionForm(type, name, args, decide) {
  const editing = type === "edit";
  const input = h(editing ? "textarea.code" : "textarea", { required: type !== "reject" }, editing && pretty(args));
  const submit = () =>
    decide(
      editing
        ? { type, edited_action: { name, args: parseField("Arguments", input.value) } }
        : { type, message: input.value || undefined },
    );
  const label = { edit: "Arguments", reject: "Reason", respond: "Reply in the tool's place" }[type];
  return form("form.fields", submit, field(label, input), h("div.actions", h("button", "Confirm")));
}
