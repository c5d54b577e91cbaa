import { sum } from "./format.js";

// How far back the charts reach, in milliseconds.
const span = 5 * 60_000;

// The key of the totals, which no subscription can have as its name.
export const all = "";

// The failure rate is taken over this many polls.
const smoothing = 5;

let series = new Map();

export const samples = (name) => series.get(name) ?? [];

// record adds one status to the history, and forgets deleted subscriptions.
export function record({ time: stamp, subscriptions }) {
  const time = Date.parse(stamp);
  const next = new Map();
  const add = (name, sample) => next.set(name, [...samples(name).filter((s) => s.time > time - span && s.time < time), sample]);
  for (const { name, rate, backlog, failed, countedSince } of subscriptions) {
    // A rate takes two readings of one count, and a restart begins another.
    const before = samples(name).slice(-smoothing).find((s) => s.countedSince === countedSince && s.failed <= failed);
    const failureRate = before?.time < time ? ((failed - before.failed) * 1000) / (time - before.time) : null;
    add(name, { time, rate, backlog, failed, countedSince, failureRate });
  }
  const total = (field) => sum([...next.values()].map((list) => list.at(-1)[field]));
  add(all, { time, rate: total("rate"), backlog: total("backlog"), failureRate: total("failureRate") });
  series = next;
}
