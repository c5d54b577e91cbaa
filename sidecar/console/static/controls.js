import * as api from "./api.js";
import { button, confirm, h, note, setText } from "./dom.js";
import * as format from "./format.js";

const replaySpans = { "10 minutes": 600, hour: 3600, "6 hours": 6 * 3600, day: 86400, week: 7 * 86400, month: 31 * 86400 };

// controls pause, resume, purge and replay a subscription, each after asking.
export function controls(subscription, onChanged) {
  let paused, now, lacking;
  const result = note();
  const span = h("select", { ariaLabel: "Replay how far back" }, ...Object.entries(replaySpans).map(([label, value]) => h("option", { value }, `the last ${label}`)));

  const pause = button("Pause", result, async () => {
    if (lacking.pause) throw new Error(`Cannot pause: ${lacking.pause}.`);
    const [verb, effect] = paused ? ["Resume", "Its waiting messages are delivered."] : ["Pause", "Running deliveries finish, and the rest wait."];
    if (!(await confirm(`${verb} ${subscription}? ${effect}`, verb))) return;
    await api.command(verb.toLowerCase(), { subscription });
    setText(result, `${verb}d.`);
  }, { id: "pause" });

  // seek counts, asks, and then acts on no message that has come since the count.
  const seek = (verb, done, consequence, request) => button(verb, result, async () => {
    const [path, asked] = [verb.toLowerCase(), { subscription, ...request() }];
    const amount = ({ messages, atMost }) => (atMost ? "up to " : "") + format.counted(messages, "message");
    const effect = await api.command(path, { ...asked, dryRun: true });
    if (!effect.messages) return setText(result, `There is nothing to ${path}.`);
    if (!(await confirm(`${verb} ${amount(effect)} of ${subscription}? ${consequence}`, verb))) return;
    setText(result, `${done} ${amount(await api.command(path, { ...asked, until: effect.until }))}.`);
    onChanged();
  }, { id: verb.toLowerCase() });

  const purge = seek("Purge", "Purged", "They will not be delivered.", () => ({}));
  const replay = seek("Replay", "Replayed", "They will be delivered again.", () => ({ since: new Date(now - 1000 * span.value) }));
  return {
    element: h("div", { className: "card", id: "controls" }, h("div", { className: "head" }, pause, purge, h("span", { className: "tools" }, replay, span)), result),
    update(s, process) {
      [paused, now, lacking] = [s.state === "PAUSED", Date.parse(process.time), process.lacks ?? {}];
      setText(pause, paused ? "Resume" : "Pause");
    },
  };
}
