// Numbers, times and sentences as people read them. A figure that is not known is a dash.

const UNKNOWN = "–";
const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {?number | undefined} value */
export function number(value) {
  return typeof value === "number" ? WHOLE.format(value) : UNKNOWN;
}

/** @param {?number | undefined} value */
export function compact(value) {
  return typeof value === "number" ? COMPACT.format(Math.round(value * 10) / 10) : UNKNOWN;
}

/** @param {?number | undefined} value */
export function bytes(value) {
  if (typeof value !== "number") return UNKNOWN;
  const power = Math.max(0, Math.min(5, Math.floor(Math.log2(value || 1) / 10)));
  const scaled = value / 1024 ** power;
  const unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power];
  return `${Number(scaled.toFixed(power > 0 && scaled < 100 ? 1 : 0))} ${unit}`;
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function count(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/**
 * In local time, to the millisecond.
 * @param {number} millis
 */
export function dateTime(millis) {
  const local = new Date(millis - new Date(millis).getTimezoneOffset() * 60_000);
  return millis < 0 || isNaN(+local) ? UNKNOWN : local.toISOString().slice(0, -1).replace("T", " ");
}

/**
 * The date alone, unless it is today's.
 * @param {number} millis
 */
export function moment(millis) {
  const [day, time] = dateTime(millis).split(" ");
  return time && dateTime(Date.now()).startsWith(`${day} `) ? time : (day ?? UNKNOWN);
}

/**
 * Makes a sentence of the server's words. A name at their start keeps its case.
 * @param {string} text
 */
export function sentence(text) {
  const capitalised = text.replace(/^[a-z](?=[a-z]*[ ,])/, (letter) => letter.toUpperCase());
  return capitalised.endsWith(".") ? capitalised : `${capitalised}.`;
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => ?number | undefined} figure
 */
export function sum(items, figure) {
  return items.reduce((total, item) => total + (figure(item) ?? 0), 0);
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => ?number | undefined} figure
 */
export function most(items, figure) {
  return items.reduce((greatest, item) => Math.max(greatest, figure(item) ?? 0), 0);
}
