// JSON that keeps numbers as they were written: 10**30 is not rounded, and 1.0 stays a float.

const MAY_BE_INEXACT = /(^|[\s:,[])-?(\d{16}|\d+\.0\b|[\d.]+e\+?\d)/;

export function parse(text) {
  // A reviver is many times slower, and most replies have no need of one.
  return MAY_BE_INEXACT.test(text) ? JSON.parse(text, exact) : JSON.parse(text);
}

function exact(_key, value, { source }) {
  return typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value;
}

/** What a person typed: JSON if it is JSON, otherwise text. */
export function parseLoosely(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

export function parseField(name, text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`${name} is not valid JSON: ${error.message}`);
  }
}

export const isContainer = (value) => typeof value === "object" && value !== null && !JSON.isRawJSON(value);
export const isObject = (value) => isContainer(value) && !Array.isArray(value);
export const pretty = (value) => JSON.stringify(value, null, 2);
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export function same(a, b) {
  if (a === b) return true;
  if (!isContainer(a) || !isContainer(b)) return JSON.stringify(a) === JSON.stringify(b);
  const keys = Object.keys(a);
  if (Array.isArray(a) !== Array.isArray(b) || keys.length !== Object.keys(b).length) return false;
  return keys.every((key) => Object.hasOwn(b, key) && same(a[key], b[key]));
}
