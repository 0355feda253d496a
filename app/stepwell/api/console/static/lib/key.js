// The credential for a server with auth. It is kept for this tab only, and travels only in headers.

import { dialog, field, form, h } from "./dom.js";

let asking;

/** A pasted `Bearer …` or `Basic …` is sent as it is. A bare key goes in both headers that servers read. */
export function credentials() {
  const key = sessionStorage.stepwellKey;
  if (!key) return {};
  return key.includes(" ") ? { authorization: key } : { "x-api-key": key, authorization: `Bearer ${key}` };
}

/** However many requests were refused, there is one prompt. Resolves to whether a key was given. */
export function askForKey(reason) {
  asking ??= new Promise((resolve) => {
    const input = h("input", { type: "password", required: true, autocomplete: "off", pattern: "[ -~]+" });
    const save = () => {
      sessionStorage.stepwellKey = input.value.trim();
      box.close("given");
    };
    const box = dialog(
      "Sign in",
      form("form.fields", save, [
        sessionStorage.stepwellKey && h("p.problem", `That key was refused: ${reason}`),
        field("API key or token", input, "kept until this tab closes"),
        h("div.actions", h("button.primary", "Sign in")),
      ]),
    );
    box.addEventListener("close", () => {
      asking = undefined;
      offerSignOut();
      resolve(box.returnValue === "given");
    });
  });
  return asking;
}

export function offerSignOut() {
  const control = document.querySelector("#sign-out");
  control.hidden = !sessionStorage.stepwellKey;
  control.onclick = () => {
    delete sessionStorage.stepwellKey;
    location.reload();
  };
}
