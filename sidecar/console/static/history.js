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
  for (const { name, rate, backlog, failed } of subscriptions) {
    const before = samples(name).slice(-smoothing)[0];
    // A restart resets the count.
    const failureRate = before?.time < time ? (Math.max(0, failed - before.failed) * 1000) / (time - before.time) : 0;
    add(name, { time, rate, backlog, failed, failureRate });
  }
  const total = (field) => sum([...next.values()].map((list) => list.at(-1)[field]));
  add(all, { time, rate: total("rate"), backlog: total("backlog"), failureRate: total("failureRate") });
  series = next;
}
