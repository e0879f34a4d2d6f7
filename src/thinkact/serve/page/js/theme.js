// Light or dark: the system's, unless the user chose the other.

import { preferences } from "./storage.js";

export function applyTheme() {
  document.documentElement.dataset.theme = preferences.get("theme") ?? "";
}

/** Switching back to the system's theme follows the system again. */
export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (preferences.get("theme") || system) === "dark" ? "light" : "dark";
  preferences.set("theme", next === system ? "" : next);
  applyTheme();
}
