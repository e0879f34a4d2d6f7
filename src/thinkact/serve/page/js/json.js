// JSON whose long numbers stay exact: an approver must see, and send back, the real order number.

const LONG_NUMBER = /[:,[]\s*-?[\d.]{16}|^\s*-?[\d.]{16}/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

function keepDigits(_key, value, context) {
  const rounded = typeof value === "number" && context.source.length > 15;
  return rounded && String(value) !== context.source ? JSON.rawJSON(context.source) : value;
}

/** A browser with no `JSON.rawJSON` can keep a long integer exact only as text. */
const quoteIfRounded = (token) =>
  /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${token}"` : token;

export function parse(text) {
  if (!LONG_NUMBER.test(text)) return JSON.parse(text);
  if (JSON.rawJSON) return JSON.parse(text, keepDigits);
  return JSON.parse(text.replace(STRING_OR_NUMBER, quoteIfRounded));
}

export const pretty = (value) => JSON.stringify(value, null, 2);
