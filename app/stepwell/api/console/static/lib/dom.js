// Building elements. A string only ever becomes a text node or an attribute's value.

/** `h("a.row.selected", {href}, "text", [more])`. The attributes are optional, and `on…` ones are listeners. */
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, content);
}

export function svg(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, content);
}

function build(element, classes, content) {
  element.classList.add(...classes);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, content);
}

/** Replaces an element's children, leaving out `false`, `null` and the like. */
export function fill(element, ...content) {
  element.replaceChildren(...content.flat(Infinity).filter(Boolean));
  return element;
}

const drawn = new WeakMap();

/** Fills an element only if `signature` has changed, so that a refresh keeps typed text, focus and open folds. */
export function redraw(element, signature, render) {
  const key = JSON.stringify(signature);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.item;
  fill(element, render());
  if (focused) element.querySelector(`[data-item="${CSS.escape(focused)}"]`)?.focus();
}

export function report(error) {
  const notices = document.querySelector("#notices");
  if (error.name === "AbortError" || [...notices.children].some((n) => n.textContent === error.message)) return;
  const notice = notices.appendChild(h("div.notice", error.message));
  setTimeout(() => notice.remove(), 8000);
}

/** A button that is disabled while its action runs. */
export function button(selector, label, action, attributes = {}) {
  const onclick = async ({ detail: clicks }) => {
    // The second half of a double click may land on the next question's button, which has just moved into place.
    if (clicks > 1) return;
    element.disabled = true;
    try {
      await action();
    } catch (error) {
      report(error);
    }
    element.disabled = false;
  };
  const element = h(selector, { type: "button", onclick, ...attributes }, label);
  return element;
}

/** A form that shows what goes wrong beside its fields, and keeps what was typed. */
export function form(selector, submit, ...content) {
  const problem = h("p.problem", { role: "alert" });
  const onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(problem);
    try {
      await submit();
    } catch (error) {
      fill(problem, error.message);
    }
    element.ariaBusy = null;
  };
  const element = h(selector, { onsubmit }, content, problem);
  return element;
}

export function field(label, control, hint) {
  control.ariaLabel = label;
  return h("label.field", h("span.name", label, hint && h("small", hint)), control);
}

export function dialog(title, ...content) {
  const close = h("button.quiet", { onclick: () => element.close() }, "Close");
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, h("h2", title), content, close);
  document.body.append(element);
  element.showModal();
  return element;
}

export const empty = (title, ...content) => h("div.empty", h("strong", title), content);
