// Sizes and lengths of time, in words.

const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

/** @param {number} bytes */
export function sizeOf(bytes) {
  const power = Math.min(SIZE_UNITS.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const size = bytes / 1024 ** power;
  return `${size.toFixed(power > 0 && size < 10 ? 1 : 0)} ${SIZE_UNITS[power]}`;
}

/** @param {number} milliseconds */
export function durationOf(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

/** @param {number} count */
export const whole = (count) => count.toLocaleString("en");

/** The stretches of history that can be chosen, as the server takes them and as they are offered. */
export const PERIODS = new Map([
  ["15m", "Last 15 minutes"],
  ["1h", "Last hour"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
]);

/** @type {Record<string, number>} */
const UNIT_MS = { m: 60_000, h: 3_600_000, d: 86_400_000 };

/**
 * In milliseconds.
 * @param {string} period one of `PERIODS`
 */
export const lengthOf = (period) => parseInt(period) * (UNIT_MS[period.slice(-1)] ?? 0);
