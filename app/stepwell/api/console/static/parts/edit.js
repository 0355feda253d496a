// The dialog that edits a state.

import { dialog, field, form, h } from "../lib/dom.js";
import { isObject, parseField, pretty } from "../lib/json.js";

const LARGEST_SHOWN = 50_000;

/** `save({values, as_node})` gets only the keys that were changed. */
export function editState(values, schema, nodes, save) {
  const state = new Map(Object.entries(isObject(values) ? values : {}));
  const editors = [...new Set([...state.keys(), ...Object.keys(schema?.properties ?? {})])].map((key) => {
    const text = pretty(state.get(key)) ?? "";
    const shown = text.length > LARGEST_SHOWN ? "" : text;
    const placeholder = text ? "Too long to show. Type only what to write." : "Not set";
    return { key, shown, input: h("textarea.code", { rows: 1, placeholder, spellcheck: "false" }, shown) };
  });
  const author = h(
    "select",
    h("option", { value: "" }, "the last node that ran"),
    nodes.map((node) => h("option", node)),
  );
  const submit = async () => {
    const changed = editors.filter(({ shown, input }) => input.value.trim() && input.value !== shown);
    if (!changed.length && !author.value) throw new Error("Nothing has been changed.");
    const written = changed.map(({ key, input }) => [key, parseField(key, input.value)]);
    await save({ values: Object.fromEntries(written), as_node: author.value || undefined });
    box.close();
  };
  const box = dialog(
    "Edit state",
    form("form.fields", submit, [
      h(
        "p.hint",
        "Changed keys are written as a new step, through their reducers. For a list that appends, leave only the new items.",
      ),
      editors.map(({ key, input }) => field(key, input, "JSON")),
      field("As node", author, "its edges decide what runs next"),
      h("div.actions", h("button.primary", "Save")),
    ]),
  );
}
