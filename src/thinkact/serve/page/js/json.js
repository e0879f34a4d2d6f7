// JSON whose long numbers stay exact: an approver must see, and send back, the real order number.

const LONG_NUMBER = /[:,[]\s*-?[\d.]{16}|^\s*-?[\d.]{16}/;

function keepDigits(_key, value, context) {
  const rounded = typeof value === "number" && context.source.length > 15;
  return rounded && String(value) !== context.source ? JSON.rawJSON(context.source) : value;
}

export function parse(text) {
  return JSON.parse(text, JSON.rawJSON && LONG_NUMBER.test(text) ? keepDigits : undefined);
}

export const pretty = (value) => JSON.stringify(value, null, 2);
