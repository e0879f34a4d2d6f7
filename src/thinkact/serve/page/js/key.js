// Asking for the bearer key.

import { openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { t } from "./language.js";
import { tabStorage } from "./storage.js";

let asking = null;

/** Resolves once a key is stored. Requests that are refused together share one dialog. */
export function askForKey({ wasRefused }) {
  asking ??= new Promise((resolve) => {
    // A header can carry only ASCII.
    const input = h("input", { type: "password", required: true, pattern: "[ -~]+" });
    input.autocomplete = "current-password";
    const form = h(
      "form",
      { method: "dialog", onsubmit: () => tabStorage.set("key", input.value.trim()) },
      h("p", t("keyHelp")),
      h("label", t("key"), input),
      h("p.problem", { role: "alert" }, wasRefused && t("keyRefused")),
      h("div.buttons", h("button.primary", t("continue"))),
    );
    const dialog = openDialog("small", t("keyNeeded"), form, { canClose: false });
    dialog.addEventListener("close", () => {
      asking = null;
      resolve();
    });
  });
  return asking;
}
