// The page's own words and numbers, in the language that the browser or the user chose.

import { preferences } from "./storage.js";
import en from "./words/en.js";
import zh from "./words/zh.js";

const WORDS = { en, zh };
const LOCALES = { en: "en", zh: "zh-CN" };

export let language;
let formats;

function use(code) {
  language = code;
  const locale = (document.documentElement.lang = LOCALES[code]);
  formats = {
    count: new Intl.NumberFormat(locale),
    ago: new Intl.RelativeTimeFormat(locale, { numeric: "auto", style: "narrow" }),
    moment: new Intl.DateTimeFormat(locale, { dateStyle: "medium", timeStyle: "medium" }),
  };
}

const wanted = [preferences.get("language"), ...navigator.languages];
use(wanted.map((tag) => tag?.slice(0, 2)).find((code) => code in WORDS) ?? "en");

export function switchLanguage() {
  use(language === "en" ? "zh" : "en");
  preferences.set("language", language);
}

/** The words for a key, with each `{name}` filled in. An unknown key stands for itself. */
export function t(key, values = {}) {
  const words = WORDS[language][key] ?? key.split(".").at(-1);
  return words.replace(/\{(\w+)\}/g, (_, name) => values[name]);
}

export const count = (number) => formats.count.format(number);
export const moment = (time) => formats.moment.format(time * 1000);

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

export function ago(time) {
  const seconds = Date.now() / 1000 - time;
  const units = Object.entries({ day: 86_400, hour: 3600, minute: 60 });
  const [unit, size] = units.find(([, length]) => seconds >= length) ?? [];
  return unit ? formats.ago.format(-Math.floor(seconds / size), unit) : t("justNow");
}
