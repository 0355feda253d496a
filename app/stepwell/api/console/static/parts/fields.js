// Form fields from a JSON Schema. A field left empty is left out, so that the graph's own default applies.

import { field, h } from "../lib/dom.js";
import { asText, parseField } from "../lib/json.js";

/** Returns `{elements, read()}`. A schema without properties gets one JSON field called `name`. */
export function schemaFields(root, name, { optional = false } = {}) {
  const schema = resolve(root ?? {}, root);
  if (!schema.properties) {
    const whole = jsonControl(name, schema);
    return { elements: [field(name, whole.input, "JSON")], read: () => (whole.input.value ? whole.read() : undefined) };
  }
  const controls = Object.entries(schema.properties).map(([key, given]) => {
    const property = resolve(given, root);
    const control = controlFor(key, property);
    const listed = Boolean(schema.required?.includes(key));
    control.input.required = listed && !optional;
    if (property.default != null) control.input.placeholder = asText(property.default);
    const hint = [control.kind, !listed && "optional", given.description].filter(Boolean).join(" · ");
    return { key, ...control, element: field(key, control.input, hint) };
  });
  const read = () =>
    Object.fromEntries(controls.filter(({ input }) => input.value).map(({ key, read }) => [key, read()]));
  return { elements: controls.map(({ element }) => element), read };
}

/** Follows a reference, and sees through "or null". */
function resolve(schema, root) {
  const options = schema.anyOf?.filter((option) => option.type !== "null");
  const only = options?.length === 1 ? options[0] : schema;
  return { ...root?.$defs?.[only.$ref?.split("/").pop()], ...only, default: schema.default };
}

function controlFor(name, schema) {
  if (name === "messages" && schema.type !== "string") {
    const input = h("textarea", { placeholder: "Say something" });
    return { input, kind: "a message from the user", read: () => [{ role: "user", content: input.value }] };
  }
  if (schema.enum || schema.type === "boolean") return choiceControl(schema.enum ?? [true, false], schema);
  if (schema.type === "string") {
    const input = h("textarea", { rows: 1 });
    return { input, kind: "text", read: () => input.value };
  }
  if (schema.type === "integer" || schema.type === "number") {
    // Not type=number, which would round a long integer.
    const whole = schema.type === "integer";
    const pattern = whole ? "-?\\d+" : "-?\\d+(\\.\\d+)?([eE][+\\-]?\\d+)?";
    const input = h("input", { inputmode: "decimal", pattern, title: whole ? "A whole number" : "A number" });
    return { input, kind: schema.type, read: () => parseField(name, input.value) };
  }
  return jsonControl(name, schema);
}

function choiceControl(choices, schema) {
  const unset = h("option", { value: "" }, schema.default != null && `default (${asText(schema.default)})`);
  const input = h(
    "select",
    unset,
    choices.map((choice, value) => h("option", { value }, asText(choice))),
  );
  return { input, read: () => choices[input.value] };
}

function jsonControl(name, schema) {
  const blank = Object.fromEntries(Object.keys(schema.properties ?? {}).map((key) => [key, null]));
  const placeholder = { object: JSON.stringify(blank), array: "[]" }[schema.type];
  const input = h("textarea.code", { placeholder, spellcheck: "false" });
  return { input, kind: "JSON", read: () => parseField(name, input.value) };
}
