import * as api from "./api.js";
import { action, card, h, keyedList, setText } from "./dom.js";
import * as format from "./format.js";

function message(m) {
  const notes = [
    format.bytes(m.size),
    m.binary && "base64",
    m.truncated && "start only",
    m.orderingKey && `key ${m.orderingKey}`,
    m.failures && `failed ${m.failures}×`,
  ];
  const meta = h("div", { className: "meta" },
    h("code", {}, m.id), h("span", {}, notes.filter(Boolean).join(" · ")), h("time", {}, format.moment(m.publishTime)));
  const element = h("li", {}, meta, h("pre", {}, m.text));
  const attributes = Object.entries(m.attributes ?? {}).map(([key, value]) => h("div", {}, h("dt", {}, key), h("dd", {}, value)));
  if (attributes.length) {
    element.append(h("details", {}, h("summary", {}, `Attributes (${attributes.length})`), h("dl", { className: "settings" }, ...attributes)));
  }
  return { element };
}

// A look reads messages on request, not with each poll, so that they hold still.
function look(title, subscription, dead) {
  const list = h("ol", { className: "list", tabIndex: 0, ariaLabel: title, hidden: true });
  const note = h("p", { className: "empty", role: "status" });
  const button = h("button", { ariaLabel: `Refresh ${title.toLowerCase()}` }, "Refresh");
  const show = keyedList(list, (m) => `${m.id} ${m.failures}`, message);
  button.onclick = action(button, note, async () => {
    const messages = await api.messages(subscription, dead);
    show(messages);
    list.hidden = !messages.length;
    const when = format.clock(Date.now());
    setText(note, messages.length ? `The oldest ${messages.length} at ${when}. Looking consumes nothing.` : `None at ${when}.`);
  });
  return { element: card(title, [button], list, note), refresh: () => button.click() };
}

export function waiting(subscription) {
  const view = look("Waiting messages", subscription, false);
  view.element.id = "waiting";
  view.refresh();
  return view;
}

function tally({ delivered, failed, skipped }) {
  const others = skipped ? `, ${format.count(skipped)} of other subscriptions skipped` : "";
  return `${format.count(delivered)} delivered, ${format.count(failed)} failed${others}`;
}

export function deadLetters(subscription) {
  const { element, refresh } = look("Dead letters", subscription, true);
  const button = h("button", { id: "redrive", className: "primary", title: "Deliver these again, to this subscription only" }, "Redrive");
  const progress = h("progress", { hidden: true, ariaLabel: "Redriving" });
  const result = h("p", { className: "result", role: "status" });
  button.onclick = action(button, result, async () => {
    progress.hidden = false;
    setText(result, "Redriving…");
    try {
      const last = await api.redrive(subscription, (step) => setText(result, `Redriving: ${tally(step)}`));
      const outcome = tally(last) + (last.lastFailure ? `. What failed stays a dead letter. Last failure: ${last.lastFailure}` : ".");
      if (last.error) throw new Error(`Stopped: ${last.error}\n${outcome}`);
      setText(result, `Done: ${outcome}`);
    } finally {
      progress.hidden = true;
      refresh();
    }
  });
  Object.assign(element, { id: "dead", hidden: true });
  element.firstChild.append(button);
  element.firstChild.after(progress, result);
  return {
    element,
    update(s) {
      if (element.hidden && s.deadLetterTopic) refresh();
      element.hidden = !s.deadLetterTopic;
      button.hidden = s.kind === "pull"; // it has no destination to deliver to
    },
  };
}
