// Modal dialogs. The browser traps the focus in one, closes it on Escape, and gives the focus back.

import { button, h, iconButton } from "./dom.js";
import { t } from "./language.js";

export function openDialog(look, title, content, { canClose = true } = {}) {
  const close = canClose && iconButton("close", t("close"), () => dialog.close());
  const attributes = { "aria-label": title, closedby: canClose ? "any" : "none" };
  const dialog = h(`dialog.${look}`, attributes, h("header", h("h2", title), close), content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Resolves to whether the user pressed the button named `action`. */
export function confirm(title, text, action) {
  const cancel = button(t("cancel"), () => dialog.close());
  const proceed = button(action, () => dialog.close("yes"), "danger");
  const dialog = openDialog("small", title, [h("p", text), h("div.buttons", cancel, proceed)]);
  cancel.focus();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"));
  });
}
