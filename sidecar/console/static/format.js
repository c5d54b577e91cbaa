const unknown = "–";

export const kinds = { pull: "Pull", push: "Push", bigquery: "BigQuery", storage: "Cloud Storage" };

export const id = (name) => name.slice(name.lastIndexOf("/") + 1);

export const project = (name) => name.split("/")[1];

export const count = (n) => (n == null ? unknown : n.toLocaleString("en", { maximumFractionDigits: 0 }));

export const counted = (n, thing) => `${count(n)} ${thing}${n === 1 ? "" : "s"}`;

export const rate = (n) => (n == null ? unknown : `${n < 100 ? n.toFixed(1) : count(n)}/s`);

export const deadLetters = (s) => (s.sharesDeadLetters && s.deadLetters ? "≤ " : "") + count(s.deadLetters);

export const compact = (n) => n.toLocaleString("en", { notation: "compact" });

export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

export const moment = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });

export const age = (seconds) => scaled(seconds, [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]]);

export const bytes = (n) => scaled(n, [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]]);

function scaled(n, units) {
  if (n == null) return unknown;
  const [unit, size] = units.find(([, size]) => n >= size) ?? units.at(-1);
  return `${(n / size).toLocaleString("en", { maximumFractionDigits: size > 1 ? 1 : 0 })} ${unit}`;
}

// sum is null if values are all unknown.
export function sum(values) {
  const known = values.filter((value) => value != null);
  return values.length && !known.length ? null : known.reduce((a, b) => a + b, 0);
}

export const tone = (state) => ({ ACTIVE: "good", NOT_READY: "warn", PAUSED: "warn", STOPPED: "warn" })[state] ?? "bad";
