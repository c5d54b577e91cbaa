import * as api from "./api.js";
import { button, card, confirm, h, note, setText } from "./dom.js";
import * as format from "./format.js";
import { pages, searching } from "./messages.js";

const shownGroups = 20;

function describe(job) {
  const tally = `${format.count(job.delivered)} delivered, ${format.count(job.failed)} failed`;
  if (!job.done) return `Redriving since ${format.clock(job.started)}: ${tally}`;
  const failure = job.failed ? ` What failed stays a dead letter. Last failure: ${job.lastFailure}` : "";
  return `Redrive of ${format.clock(job.started)} ${job.error ? `stopped, as ${job.error}` : "done"}: ${tally}.${failure}`;
}

export function deadLetters(subscription, signal) {
  const all = { subscription, dead: true };
  let found; // the last count
  let job; // the last redrive, as text that changes when it ends
  const [summary, result, progress] = [note(), note(), note()];
  const groups = h("ul", { className: "groups", ariaLabel: "Reasons" });
  const view = pages("Dead letters", signal);

  // tools acts on the letters that choose describes, and on none that came after they were counted.
  function tools(what, choose) {
    async function redrive() {
      setText(result);
      setText(progress, describe(await api.command("redrive", { ...all, ...choose().selector, until: found.until })));
    }
    async function remove() {
      const { selector, count } = choose();
      if (!(await confirm(`Delete ${format.counted(count, "dead letter")} from ${found.from}? They may be the only copies.`, "Delete"))) return;
      const end = await api.search("dead/delete", { ...all, ...selector, until: found.until }, { onProgress: searching(result) });
      refresh.click();
      if (end.error) throw new Error(`Deleted ${format.count(end.deleted)}, then stopped: ${end.error}`);
      setText(result, `Deleted ${format.counted(end.deleted, "dead letter")}.`);
    }
    return [button("Redrive", result, redrive, { className: "redrive", ariaLabel: `Redrive ${what}` }), button("Delete", result, remove, { ariaLabel: `Delete ${what}` })];
  }

  function group(label, count, selector) {
    const show = button("Show", view.status, () => view.show({ ...all, ...selector }), { ariaLabel: `Show ${label}` });
    return h("li", {}, h("b", {}, format.count(count)), h("span", {}, label), h("div", { className: "tools" }, show, ...tools(label, () => ({ selector, count }))));
  }

  function selection() {
    const ids = view.selected();
    if (!ids.length) throw new Error("Tick some letters first.");
    return { selector: { ids }, count: ids.length };
  }

  const selected = h("div", { className: "foot", hidden: true }, h("span", { className: "muted" }, "The ticked letters:"), ...tools("selected", selection));
  const refresh = button("Refresh", summary, async () => {
    found = await api.search("messages", { ...all, dryRun: true }, { signal, onProgress: searching(summary) });
    const kinds = (found.groups ?? []).slice(0, shownGroups).map(({ kind, count }) => group(kind || "no reason given", count, { kind }));
    if (groups.contains(document.activeElement)) refresh.focus();
    groups.replaceChildren(...(found.matched ? [group("all", found.matched, {}), ...kinds] : []));
    selected.hidden = !found.matched;
    if (found.error) throw new Error(`The count stopped early, at ${format.count(found.matched)}: ${found.error}`);
    const others = found.others + (found.anonymous ?? 0);
    setText(summary, `${found.matched ? format.count(found.matched) : "None"} in ${format.id(found.from)} at ${format.clock(found.until)}${others ? `, beside ${format.count(others)} of other subscriptions` : ""}.`);
    await view.show(all);
  }, { ariaLabel: "Refresh dead letters" });
  const cancel = button("Cancel redrive", result, () => api.command("redrive/cancel", all), { hidden: true });

  const element = card("Dead letters", [cancel, refresh], summary, progress, result, groups, ...view.elements, selected);
  Object.assign(element, { id: "dead", hidden: true });
  return {
    element,
    update(s, { lacks }) {
      const before = job;
      job = s.redrive?.done ? s.redrive.started : "";
      // Where looking takes leases, it is left to the user. Google's own policy is not known until then.
      if (!lacks?.peek && s.deadLetterTopic && (element.hidden || (job && job !== before))) refresh.click();
      if (lacks?.peek && !summary.textContent) setText(summary, "Refresh leases the letters for a moment, to count them.");
      element.hidden = !s.deadLetterTopic && !lacks?.peek;
      element.classList.toggle("pulled", s.kind === "pull"); // it has no destination to deliver to
      cancel.hidden = !s.redrive || s.redrive.done;
      setText(progress, s.redrive && describe(s.redrive));
    },
  };
}
