// The form that starts a run.

import { field, form, h } from "../lib/dom.js";
import { schemaFields } from "./fields.js";

export const stepLimitInput = (placeholder) => h("input.limit", { type: "number", min: 1, placeholder });
export const stepLimit = (input) => (input.value ? { config: { recursion_limit: Number(input.value) } } : {});

/** `start(body)` gets the run's fields. Any may be left empty: a TypedDict's schema requires even its outputs. */
export function runForm(schemas, start, limitLeftEmpty) {
  const input = schemaFields(schemas.input_schema, "Input", { optional: true });
  const context =
    schemas.context_schema?.properties && schemaFields(schemas.context_schema, "Context", { optional: true });
  const limit = stepLimitInput(limitLeftEmpty);
  const stepping = h("input", { type: "checkbox" });
  const submit = () => {
    const given = context?.read() ?? {};
    return start({
      input: input.read() ?? {},
      ...(Object.keys(given).length > 0 && { context: given }),
      ...(stepping.checked && { interrupt_before: "*" }),
      ...stepLimit(limit),
    });
  };
  return form("form.fields", submit, [
    input.elements,
    context && [h("h3", "Context"), context.elements],
    h("h3", "Options"),
    field("Step limit", limit, "the most steps that this run may take"),
    h("label.check", stepping, "Pause before the first node, to go step by step"),
    h("div.actions", h("button.primary", "Start run")),
  ]);
}
